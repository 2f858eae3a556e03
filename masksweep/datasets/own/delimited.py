"""Text with separators as rows of cells. No quotation mark may swallow a row."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from masksweep.core.errors import MasksweepError
from masksweep.datasets.own.items import folded

TITLE_ROWS = 20
_SEPARATORS = ",;\t|"
# A whole cell in quotes, with nothing in it that would make a program quote it.
_SPOKEN = re.compile(r'(?:^|\t)"[^"\t\n,;]+"(?=\t|$)', re.MULTILINE)

Record = tuple[int, Sequence[Any]]


def records(file: Path, text: str, columns: list[str], most: int) -> list[Record]:
    """The rows that are not blank, with their numbers. Reading stops just past `most`."""

    def merit(separator: str) -> tuple[int, int, int]:
        early: list[Record] = []
        with suppress(MasksweepError):  # with the right separator, the full reading reports it
            early.extend(islice(_parsed(file, text, separator), TITLE_ROWS))
        return header_of(early, columns)

    separator = max(_SEPARATORS, key=merit)
    try:
        found = list(islice(_parsed(file, text, separator), most + 1))
        _check_none_swallowed(file, found, separator, columns)
    except MasksweepError:
        if separator != "\t":
            raise
    else:
        header_is_quoted = any(f'"{column}"' in text[:10_000] for column in columns)
        is_unquoted = separator == "\t" and not header_is_quoted and '""' not in text
        if not (is_unquoted and _SPOKEN.search(text)):
            return _with_leading_spaces(file, text, separator, found, columns)
    # Tab-separated text is often written with no quoting at all.
    found = list(islice(_parsed(file, text, separator, csv.QUOTE_NONE), most + 1))
    return _with_leading_spaces(file, text, separator, found, columns, csv.QUOTE_NONE)


def _with_leading_spaces(
    file: Path,
    text: str,
    separator: str,
    rows: list[Record],
    columns: list[str],
    quoting: Any = csv.QUOTE_MINIMAL,
) -> list[Record]:
    """A space after a separator belongs to its cell, unless the header is typed with such too."""
    if f"{separator} " not in text and "\n " not in text:
        return rows
    verbatim: dict[int, Sequence[str]] = {}
    with suppress(MasksweepError):  # a quote after such a space, which the rows have read well
        verbatim.update(islice(_parsed(file, text, separator, quoting, False), len(rows)))
    if any(name.startswith(" ") for name in verbatim.get(-header_of(rows, columns)[1], ())):
        return rows

    def restored(cells: Sequence[str], whole: Sequence[str]) -> Sequence[str]:
        return whole if list(map(str.lstrip, whole)) == list(map(str.lstrip, cells)) else cells

    return [(number, restored(cells, verbatim.get(number, cells))) for number, cells in rows]


def header_of(rows: Iterable[Record], columns: list[str]) -> tuple[int, int, int]:
    """Of the early row with the most wanted columns: how many, minus its number, and its width."""
    wanted = set(map(folded, columns))
    merits = (
        (len(wanted.intersection(map(folded, cells))), -number, len(cells))
        for number, cells in islice(rows, TITLE_ROWS)
    )
    return max(merits, default=(-1, 0, 0))


def _parsed(
    file: Path, text: str, separator: str, quoting: Any = csv.QUOTE_MINIMAL, skips: bool = True
) -> Iterator[Record]:
    number = 0
    reader = csv.reader(
        io.StringIO(text), delimiter=separator, quoting=quoting, skipinitialspace=skips, strict=True
    )
    try:
        for number, cells in enumerate(reader, 1):
            if any(map(str.strip, cells)):
                yield number, cells
    except csv.Error as error:
        raise _misquoted(file, number + 1, f"or a cell is too long ({error})") from None


def _check_none_swallowed(
    file: Path, rows: list[Record], separator: str, columns: list[str]
) -> None:
    """A cell may have several lines, unless the first and the last each read as a whole row."""
    spanning = [(n, separator.join(cells)) for n, cells in rows if any("\n" in c for c in cells)]
    if not spanning:
        return
    width = header_of(rows, columns)[2]
    counts = [Counter(cells[p] for _, cells in rows if len(cells) > p) for p in range(width)]
    labels = {p: values for p, values in enumerate(counts) if 1 < len(values) < len(rows) / 2}

    def is_row(line: str) -> bool:
        cells = line.split(separator)
        return (
            len(cells) >= width
            and (bool(labels) or len(cells) == width)
            and all(
                cells[p] in values or cells[p - width] in values for p, values in labels.items()
            )
        )

    for number, joined in spanning:
        if is_row(joined.partition("\n")[0]) and is_row(joined.rpartition("\n")[2]):
            raise _misquoted(file, number, "and takes in the rows after it")


def _misquoted(file: Path, number: int, detail: str) -> MasksweepError:
    return MasksweepError(
        f"{file}, row {number}: a quote is out of place, {detail}. Put a text that holds quotes in "
        'quotes, and double its own: "a ""fine"" film".'
    )
