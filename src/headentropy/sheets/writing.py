"""Writes a table in the form that its name asks for. No text becomes a spreadsheet's formula."""

import csv
import io
import json
import math
import re
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from headentropy.records import HeadEntropyError
from headentropy.sheets.reading import FORMULA, Sheet, kind

CELL = 32_767  # the characters that an xlsx cell holds
_UNFIT_FOR_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def encode(sheet: Sheet, path: Path) -> bytes:
    """The content of a file of that name."""
    suffix = kind(path)
    if suffix == ".parquet":
        return _parquet(sheet)
    if suffix == ".xlsx":
        return _workbook(sheet)
    if suffix in (".json", ".jsonl"):
        rows = ({name: _finite(value) for name, value in row.items()} for row in sheet.rows)
        lines = [_json(row) for row in rows]
        text = "\n".join(lines) if suffix == ".jsonl" else "[\n" + ",\n".join(lines) + "\n]"
        return f"{text}\n".encode(errors="backslashreplace")
    out = io.StringIO()
    csv.writer(out, delimiter="\t" if suffix == ".tsv" else ",").writerows(
        [f"'{text}" if FORMULA.match(text) else text for text in map(_text, row)]
        for row in _grid(sheet)
    )
    # Without the mark, Excel reads the file in the system's own encoding.
    return out.getvalue().encode("utf-8" if out.getvalue().isascii() else "utf-8-sig", "replace")


def _grid(sheet: Sheet) -> list[list[Any]]:
    return [sheet.names, *([_finite(row.get(name)) for name in sheet.names] for row in sheet.rows)]


def _finite(value: Any) -> Any:
    return None if isinstance(value, float) and math.isnan(value) else value


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _text(value: Any) -> str:
    return _json(value) if isinstance(value, list | dict) else "" if value is None else str(value)


def _parquet(sheet: Sheet) -> bytes:
    columns = {}
    for name in sheet.names:
        values = [row.get(name) for row in sheet.rows]
        try:
            columns[name] = pa.array(values, sheet.types.get(name))
        except (pa.ArrowException, OverflowError):  # a column has one type, and these have several
            columns[name] = pa.array([None if x is None else _text(x) for x in values], pa.string())
    out = io.BytesIO()
    try:
        pq.write_table(pa.table(columns), out)
    except pa.ArrowException as error:
        raise HeadEntropyError(f"Parquet cannot hold {sheet.path} ({error}); use .jsonl") from None
    return out.getvalue()


def _workbook(sheet: Sheet) -> bytes:
    import openpyxl
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.cell.cell import TIME_TYPES

    def cell(value: Any) -> Any:
        exact = isinstance(value, float) or (isinstance(value, int) and abs(value) < 10**15)
        local = isinstance(value, TIME_TYPES) and not getattr(value, "tzinfo", None)
        if value is None or exact or local:
            return value
        text = _UNFIT_FOR_XML.sub(lambda found: f"_x{ord(found[0]):04X}_", _text(value))
        if len(text) > CELL:
            raise HeadEntropyError(
                f"an xlsx cell holds {CELL} characters, too few for {text!r:.40}; use .csv"
            )
        written = WriteOnlyCell(page, text)
        written.data_type = "s"
        return written

    book, out = openpyxl.Workbook(write_only=True), io.BytesIO()
    page = book.create_sheet("scores")
    for row in [list(map(cell, row)) for row in _grid(sheet)]:
        page.append(row)
    book.save(out)
    return out.getvalue()
