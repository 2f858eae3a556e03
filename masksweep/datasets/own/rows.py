"""Read named columns of a CSV, TSV, JSON Lines or Parquet file."""

import csv
import io
import json
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from masksweep.core.errors import MasksweepError, suggestion
from masksweep.datasets.own.items import folded, quote

MAX_BYTES = 256_000_000
MAX_ROWS = 1_000_000
_DELIMITERS = ",;\t|"
_TITLE_ROWS = 20

# A row's number as the user's editor shows it, and its values in the wanted columns.
Row = tuple[int, Sequence[Any]]


def read_rows(file: Path, columns: list[str]) -> list[Row]:
    reader = _READERS.get(file.suffix.lower())
    if reader is None:
        raise MasksweepError(
            f"{file} should end in one of {', '.join(_READERS)}. Save the table as CSV in UTF-8."
        )
    rows = list(reader(file, columns))
    if not rows:
        raise MasksweepError(f"{file} has no rows. Give one for each item.")
    return rows


def json_lines(file: Path) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(_text(file), 1):
        _check_rows(file, number)
        if line.strip():
            try:
                yield number, json.loads(line)
            except (ValueError, RecursionError):
                raise MasksweepError(
                    f"{file}, row {number}: {quote(line.strip())} is not valid JSON. "
                    "Write one whole JSON value on each line."
                ) from None


def _text(file: Path) -> io.StringIO:
    try:
        _check_bytes(file, file.stat().st_size)
        return io.StringIO(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise _unreadable(file, error) from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise MasksweepError(
            f"{file}, line {line}: not UTF-8 text. Save it as UTF-8 (in Excel, as 'CSV UTF-8')."
        ) from None


def _unreadable(file: Path, error: OSError) -> MasksweepError:
    return MasksweepError(
        f"Cannot read {file}: {error.strerror or error}. Give its path from the study file."
    )


def _check_bytes(file: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise MasksweepError(
            f"{file} holds {size / 1e6:,.0f} MB, and the limit is {MAX_BYTES / 1e6:,.0f} MB. "
            "Keep a sample of its rows."
        )


def _check_rows(file: Path, count: int) -> None:
    if count > MAX_ROWS + _TITLE_ROWS:
        raise MasksweepError(f"{file} is over the limit of {MAX_ROWS:,} rows. Keep a sample.")


def _places(header: Sequence[str], columns: list[str], where: str) -> list[int]:
    names = [folded(name) for name in header]
    for column in columns:
        count = names.count(folded(column))
        if count == 0:
            known = [name.strip()[:40] for name in header[:100] if name.strip()]
            advice = suggestion(column, known) if known else "Name the columns."
            raise MasksweepError(f"{where}: there is no column {column!r}. {advice}")
        if count > 1:
            raise MasksweepError(f"{where}: {count} columns are named {column!r}. Keep one.")
    return [names.index(folded(column)) for column in columns]


def _records(file: Path, text: io.StringIO, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank."""
    text.seek(0)
    number = 0
    # Without `strict`, a stray quote would swallow the rows after it.
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for number, record in enumerate(reader, 1):
            _check_rows(file, number)
            if any(map(str.strip, record)):
                yield number, record
    except csv.Error as error:
        raise MasksweepError(
            f"{file}, row {number + 1}: a quote is out of place, or a cell is too long ({error}). "
            'Put a text that holds quotes in quotes, and double its own: "a ""fine"" film".'
        ) from None


def _find_header(file: Path, text: io.StringIO, columns: list[str]) -> tuple[str, int]:
    """The delimiter and the early row that give the most of the wanted columns."""
    wanted = set(map(folded, columns))
    best, found = (-1, 0, 0), (_DELIMITERS[0], 0)
    for delimiter in _DELIMITERS:
        try:
            for number, record in islice(_records(file, text, delimiter), _TITLE_ROWS):
                merit = (len(wanted.intersection(map(folded, record))), -number, len(record))
                if merit > best:
                    best, found = merit, (delimiter, number)
        except MasksweepError:
            continue  # with the right delimiter, the full reading reports it
    return found


def _delimited(file: Path, columns: list[str]) -> Iterator[Row]:
    text = _text(file)
    delimiter, header_row = _find_header(file, text, columns)
    records = (row for row in _records(file, text, delimiter) if row[0] >= header_row)
    for _, header in islice(records, 1):
        places = _places(header, columns, f"{file}, row {header_row}")
        width = max(place for place, name in enumerate(header, 1) if name.strip())
    for number, record in records:
        if len(record) > width and any(map(str.strip, record[width:])):
            raise MasksweepError(
                f"{file}, row {number}: {quote(record[width:])} lies beyond the header's {width} "
                f"columns. Put a text that holds {delimiter!r} in quotes, or name the column."
            )
        record += [""] * (width - len(record))
        yield number, [record[place] for place in places]


def _objects(file: Path, columns: list[str]) -> Iterator[Row]:
    keys: list[str] = []
    for number, row in json_lines(file):
        if not isinstance(row, dict):
            raise MasksweepError(
                f"{file}, row {number}: {quote(row)} is not an object with the keys {columns}. "
                "For ready-made problems, give their folder as `problems`."
            )
        if not keys or any(key not in row for key in keys):
            header = list(row)
            keys = [header[place] for place in _places(header, columns, f"{file}, row {number}")]
        yield number, [row[key] for key in keys]


def _parquet(file: Path, columns: list[str]) -> Iterator[Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with file.open("rb") as stream:
            parquet = pq.ParquetFile(stream)
            _check_rows(file, parquet.metadata.num_rows)
            header = parquet.schema_arrow.names
            names = [header[place] for place in _places(header, columns, str(file))]
            size = number = 0
            for batch in parquet.iter_batches(1024, columns=names, use_threads=False):
                size += batch.nbytes
                _check_bytes(file, size)
                for values in zip(*(batch[name].to_pylist() for name in names), strict=True):
                    number += 1
                    if any(value is not None for value in values):
                        yield number, values
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise _unreadable(file, error) from None
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise MasksweepError(f"{file} is not valid Parquet: {error}. Write it again.") from None


_READERS = {
    ".csv": _delimited,
    ".tsv": _delimited,
    ".txt": _delimited,
    ".jsonl": _objects,
    ".ndjson": _objects,
    ".parquet": _parquet,
}
