"""Reads a table as people save it. No text is ever turned into a number, a date or a null."""

import csv
import io
import itertools
import json
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from headentropy.records import HeadEntropyError

KINDS = (".csv", ".tsv", ".jsonl", ".json", ".parquet", ".xlsx")
MOST_BYTES = 2 * 10**9  # also once unpacked
MOST_ROWS = 1_000_000
HEADER_WITHIN = 50  # rows
SEPARATORS = ",;\t|"
# A spreadsheet would run such a cell. A number with a sign is no formula.
FORMULA = re.compile(r"(?![-+]?[\d.,]*(?:[eE][-+]?\d+)?\Z)'*\s*[-+=@]")

Record = dict[str, Any]
Records = Iterator[tuple[str, Record]]  # each with its place in the file


@dataclass(frozen=True)
class Sheet:
    path: Path
    names: list[str]
    rows: list[Record]
    places: list[str]
    types: dict[str, pa.DataType]  # of a Parquet file's columns


def plain(name: Any) -> str:
    """Equal for the ways in which a column's name gets typed."""
    return " ".join(str(name).casefold().replace("_", " ").replace("-", " ").split())


def blank(value: Any) -> bool:
    return value is None or value != value or (isinstance(value, str) and not value.strip())


def kind(path: Path) -> str:
    if path.suffix.lower() not in KINDS:
        raise HeadEntropyError(f"{path} must end in one of {', '.join(KINDS)}")
    return path.suffix.lower()


def read(path: Path, key: str, sheet: str | None = None) -> Sheet:
    """The header is the first row that has a column called `key`. Empty rows are left out."""
    suffix, types = kind(path), {}
    with _naming(path):
        _check_size(path, path.stat().st_size)
        if suffix in (".csv", ".tsv"):
            found = _delimited(path, key)
        elif suffix == ".xlsx":
            found = _workbook(path, key, sheet)
        else:
            found = _document(path) if suffix == ".json" else records(path)
        pairs = list(itertools.islice(found, MOST_ROWS + 1))
        if suffix == ".parquet":
            types = {field.name: field.type for field in pq.read_schema(path)}
    _check_size(path, rows=len(pairs))
    if not pairs:
        raise HeadEntropyError(f"{path} has no rows")
    places, rows = map(list, zip(*pairs, strict=True))
    return Sheet(path, list({name: 0 for row in rows for name in row}), rows, places, types)


def records(path: Path) -> Records:
    """From Parquet or JSON Lines."""
    with _naming(path):
        if kind(path) == ".parquet":
            with pq.ParquetFile(path) as file:
                groups = map(file.metadata.row_group, range(file.num_row_groups))
                _check_size(path, sum(g.total_byte_size for g in groups), file.metadata.num_rows)
                _check_names(path, file.schema_arrow.names)
                rows = (row for batch in file.iter_batches(1024) for row in batch.to_pylist())
                yield from _objects(path, "row", enumerate(rows, 1))
        else:
            yield from _objects(path, "line", _lines(path))


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        raise HeadEntropyError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (OSError, pa.ArrowException, RecursionError) as error:
        cause = getattr(error, "strerror", None) or error
        raise HeadEntropyError(f"cannot read {path}: {cause}") from None


def _check_size(path: Path, size: int = 0, rows: int = 0) -> None:
    if size > MOST_BYTES or rows > MOST_ROWS:
        raise HeadEntropyError(
            f"{path} is over the limit of {MOST_ROWS:,} rows or {MOST_BYTES / 1e9:g} GB: split it"
        )


def _check_names(path: Path, names: Sequence[str]) -> None:
    if len(set(names)) < len(names):
        twice = next(a for a, b in itertools.pairwise(sorted(names)) if a == b)
        raise HeadEntropyError(f"{path} has two columns called {twice!r}: rename one")


def _objects(path: Path, unit: str, values: Iterable[tuple[int, Any]]) -> Records:
    for number, value in values:
        if not isinstance(value, dict):
            raise HeadEntropyError(f"{path}, {unit} {number}: not an object: {value!r:.60}")
        yield f"{path}, {unit} {number}", value


def _lines(path: Path) -> Iterator[tuple[int, Any]]:
    with path.open(encoding="utf-8-sig") as lines:
        for number, line in enumerate(lines, 1):
            try:
                if line.strip():
                    yield number, json.loads(line)
            except ValueError as error:
                cause = getattr(error, "msg", error)
                raise HeadEntropyError(
                    f"{path}, line {number}: not one JSON object a line ({cause})"
                ) from None


def _document(path: Path) -> Records:
    """A list of objects, alone or as an object's only list; or columns, as pandas writes them."""
    text = path.read_text(encoding="utf-8-sig")
    try:
        data = json.loads(text)
    except ValueError as error:
        advice = "; an object a line belongs in a .jsonl file" * ("Extra data" in str(error))
        raise HeadEntropyError(f"{path} is not JSON ({error}){advice}") from None
    if isinstance(data, dict):
        lists = [x for x in data.values() if isinstance(x, list) and x and isinstance(x[0], dict)]
        if len(lists) == 1:
            data = lists[0]
        elif all(isinstance(column, dict) for column in data.values()):
            keys = {key: 0 for column in data.values() for key in column}
            data = [{name: column.get(key) for name, column in data.items()} for key in keys]
    if not isinstance(data, list):
        raise HeadEntropyError(f"{path} must hold a list of objects, one for each row")
    return _objects(path, "item", enumerate(data, 1))


def _delimited(path: Path, key: str) -> Records:
    text = path.read_bytes().decode("utf-8-sig")
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    top = list(itertools.islice(io.StringIO(text, newline=""), HEADER_WITHIN))
    headers = [
        (number, len(cells), separator)
        for number, line in enumerate(top)
        for separator in SEPARATORS
        if _is_header(cells := next(csv.reader([line], delimiter=separator)), key)
    ]
    if not headers:
        raise _no_header(path, key, next((line for line in top if line.strip()), "").strip())
    number, width, separator = min(headers, key=_preference)
    if width == 1:  # nothing is separated, so a comma is part of the question
        separator = next((mark for mark in "\t|;" if mark not in text), ",")
    lines = itertools.islice(io.StringIO(text, newline=""), number, None)
    reader = csv.reader(lines, delimiter=separator, strict=True)

    def rows() -> Iterator[tuple[str, Sequence[Any]]]:
        place = f"{path}, line {number + 1}"
        try:
            for cells in reader:
                yield place, [c[1:] if c[:1] == "'" and FORMULA.match(c) else c for c in cells]
                place = f"{path}, line {number + reader.line_num + 1}"
        except csv.Error as error:
            raise HeadEntropyError(
                f"{place}: a quotation mark is out of place ({error}). Put the cell in quotation "
                "marks, and double those inside it"
            ) from None

    return _grid(path, rows())


def _workbook(path: Path, key: str, name: str | None) -> Records:
    import openpyxl
    from openpyxl.utils.escape import unescape

    try:
        with zipfile.ZipFile(path) as archive:
            _check_size(path, sum(member.file_size for member in archive.infolist()))
        book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
        tables = {}
        for page in (page for page in book.worksheets if name in (None, page.title)):
            page.reset_dimensions()  # some programs state them wrongly
            top = enumerate(page.iter_rows(max_row=HEADER_WITHIN, values_only=True), 1)
            found = [(n, sum(not blank(c) for c in row)) for n, row in top if _is_header(row, key)]
            if found:
                tables[page.title] = min(found, key=_preference)[0]
        if not tables:
            raise _no_header(path, key, f"the sheets {', '.join(book.sheetnames)}")
        if len(tables) > 1:
            raise HeadEntropyError(f"{path} has questions in {' and '.join(tables)}: give --sheet")
        [(title, first)] = tables.items()
        rows = [
            (f"{path}, row {n}", [unescape(c) if isinstance(c, str) else c for c in cells])
            for n, cells in enumerate(book[title].iter_rows(min_row=first, values_only=True), first)
        ]
    except (zipfile.BadZipFile, KeyError, SyntaxError, ValueError) as error:
        raise HeadEntropyError(f"{path} is not a readable xlsx workbook: {error}") from None
    return _grid(path, iter(rows))


def _is_header(cells: Sequence[Any], key: str) -> bool:
    return plain(key) in (plain(cell).strip('"') for cell in cells)


def _preference(header: tuple[Any, ...]) -> tuple[bool, int, int]:
    """Of rows given as (number, cells, ...): the first, unless it is alone and may be a title."""
    return header[1] == 1, header[0], -header[1]


def _no_header(path: Path, key: str, seen: str) -> HeadEntropyError:
    return HeadEntropyError(
        f"{path} has no column {key!r} in its first {HEADER_WITHIN} rows (found: {seen!r:.150}). "
        "--question-column names another"
    )


def _grid(path: Path, lines: Iterator[tuple[str, Sequence[Any]]]) -> Records:
    """The first line is the header. A column without a name or a value is no column."""
    header = ["" if blank(cell) else str(cell) for cell in next(lines)[1]]
    filled = (line for line in lines if not all(map(blank, line[1])))
    rows = list(itertools.islice(filled, MOST_ROWS + 1))
    used = [
        n
        for n, name in enumerate(header)
        if name or any(len(cells) > n and not blank(cells[n]) for _, cells in rows)
    ]
    _check_names(path, [header[n] for n in used])
    for place, cells in rows:
        if not all(map(blank, cells[len(header) :])):
            raise HeadEntropyError(
                f"{place}: {len(cells)} cells under a header of {len(header)}. Name every column, "
                "and put a cell that holds the separator in quotation marks"
            )
        yield place, {header[n]: cells[n] if n < len(cells) else None for n in used}
