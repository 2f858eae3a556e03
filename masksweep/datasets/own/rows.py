"""Read named columns of a CSV, TSV, Excel, JSON or Parquet file."""

import io
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from masksweep.core.errors import MasksweepError, suggestion
from masksweep.datasets.own import delimited
from masksweep.datasets.own.items import folded, quote

MAX_BYTES = 256_000_000
MAX_ROWS = 1_000_000
SPLIT_OF_WORD = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}

# A row's number as the user's editor shows it, and its values in the wanted columns.
Row = tuple[int, Sequence[Any]]


def read_rows(file: Path, columns: list[str], finds_split: bool = False) -> list[Row]:
    """With `finds_split`, a column that plainly gives each row's split is an error."""
    reader = _READERS.get(file.suffix.lower())
    if reader is None:
        raise MasksweepError(
            f"{file} should end in one of {', '.join(_READERS)}. Save the table as CSV in UTF-8."
        )
    rows, lines = list[Row](), reader(file, columns)
    number, header = next(lines, (0, []))
    places = _places(header, columns, f"{file}, row {number}") if header else []
    suspects = {p: set[str]() for p in range(len(header)) if finds_split and p not in places[:3]}
    for number, values in lines:
        rows.append((number, [values[place] for place in places]))
        for place, seen in list(suspects.items()):
            seen.add(value := folded(str(values[place])))
            if value not in SPLIT_OF_WORD and not (
                value.isdigit() and folded(header[place]) == "split"
            ):
                del suspects[place]
    if not rows:
        raise MasksweepError(f"{file} has no rows. Give one for each item.")
    for name in (header[place] for place, seen in suspects.items() if len(seen) > 1):
        raise MasksweepError(
            f"{file}: the column {name!r} gives each row a split. Keep those with `split: {name}`, "
            "or say `split: false` to have the rows dealt anew."
        )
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
    if count > MAX_ROWS + delimited.TITLE_ROWS:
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


def _objects(file: Path, columns: list[str]) -> Iterator[Row]:
    header: list[str] = []
    for number, row in _json_rows(file):
        if not isinstance(row, dict):
            raise MasksweepError(
                f"{file}, row {number}: {quote(row)} is not an object with the keys {columns}. "
                "For ready-made problems, give their folder as `problems`."
            )
        if not header:
            _places(list(row), columns, f"{file}, row {number}")
            yield number, (header := list(row))
        if row.keys() != set(header):
            _places(list(row), columns, f"{file}, row {number}")
            by_name = {folded(key): value for key, value in row.items()}
            row = {key: by_name.get(folded(key)) for key in header}
        yield number, [row[key] for key in header]


def _json_rows(file: Path) -> Iterable[tuple[int, Any]]:
    """A .json file holds a list of rows, or JSON Lines."""
    if file.suffix.lower() != ".json" or not (text := _text(file).read()).lstrip().startswith("["):
        return json_lines(file)
    try:
        rows = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise MasksweepError(f"{file} is not valid JSON: {error}. Write it again.") from None
    _check_rows(file, len(rows))
    return enumerate(rows, 1)


def _delimited(file: Path, columns: list[str]) -> Iterator[Row]:
    records = delimited.records(file, _text(file).read(), columns, MAX_ROWS + delimited.TITLE_ROWS)
    return _with_header(file, columns, records)


def _workbook(file: Path, columns: list[str]) -> Iterator[Row]:
    import openpyxl

    try:
        _check_bytes(file, file.stat().st_size)
        book = openpyxl.load_workbook(io.BytesIO(file.read_bytes()), read_only=True, data_only=True)
    except OSError as error:
        raise _unreadable(file, error) from None
    except (BadZipFile, KeyError, ValueError) as error:
        raise MasksweepError(f"{file} is not a valid workbook: {error}. Save it again.") from None

    def records(sheet: Any) -> Iterator[Row]:
        sheet.reset_dimensions()  # some programs write wrong ones, which would cut rows off
        for number, cells in enumerate(sheet.iter_rows(values_only=True), 1):
            if any(texts := ["" if cell is None else str(cell) for cell in cells]):
                yield number, texts

    fitting = [
        s for s in book.worksheets if delimited.header_of(records(s), columns)[0] == len(columns)
    ]
    if len(fitting) > 1:
        names = ", ".join(repr(sheet.title) for sheet in fitting)
        raise MasksweepError(
            f"{file}: the sheets {names} all have these columns. Put the rows on one."
        )
    return _with_header(file, columns, list(records((fitting or book.worksheets)[0])))


def _with_header(file: Path, columns: list[str], records: list[Row]) -> Iterator[Row]:
    """From the header on, each as wide as the header."""
    first, width = -delimited.header_of(records, columns)[1], 0
    for number, record in records:
        _check_rows(file, number)
        if number == first:
            width = max(place for place, name in enumerate(record, 1) if name.strip())
        if width and any(map(str.strip, record[width:])):
            raise MasksweepError(
                f"{file}, row {number}: {quote(record[width:])} lies beyond the header's {width} "
                "columns. Put a text that holds the separator in quotes, or name the column."
            )
        if width:
            yield number, [*record[:width], *[""] * (width - len(record))]


def _parquet(file: Path, columns: list[str]) -> Iterator[Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with file.open("rb") as stream:
            parquet = pq.ParquetFile(stream)
            _check_rows(file, parquet.metadata.num_rows)
            header = parquet.schema_arrow.names
            names = [header[place] for place in _places(header, columns, str(file))]
            # Any column of words or numbers could be a split, but blobs are left unread.
            kinds = {field.name: field.type for field in parquet.schema_arrow}
            names += [
                n
                for n, kind in kinds.items()
                if n not in names
                and header.count(n) == 1
                and not (pa.types.is_nested(kind) or "binary" in str(kind))
            ]
            yield 0, names
            size = number = 0
            for batch in parquet.iter_batches(1024, columns=names, use_threads=False):
                size += batch.select(names[: len(columns)]).nbytes
                _check_bytes(file, size)
                for values in zip(*(batch[name].to_pylist() for name in names), strict=True):
                    number += 1
                    if any(value is not None for value in values[: len(columns)]):
                        yield number, values
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise _unreadable(file, error) from None
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise MasksweepError(f"{file} is not valid Parquet: {error}. Write it again.") from None


# Each gives the header, and then every row.
_READERS = {
    ".csv": _delimited,
    ".tsv": _delimited,
    ".txt": _delimited,
    ".xlsx": _workbook,
    ".json": _objects,
    ".jsonl": _objects,
    ".ndjson": _objects,
    ".parquet": _parquet,
}
