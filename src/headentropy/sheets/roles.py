"""Which column of a user's table is the question, the answer and so on, and what its cells mean."""

import ast
import contextlib
import datetime
import decimal
import json
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from headentropy.records import MOST_CHARACTERS, ROLES, HeadEntropyError, Question
from headentropy.sheets.reading import Sheet, blank, plain, read

VERDICTS = {
    **dict.fromkeys("true yes y 1 correct right".split(), True),
    **dict.fromkeys("false no n 0 incorrect wrong".split(), False),
}
_LIST_OF_TEXTS = re.compile(r"""\[\s*["'“‘].*\]""", re.DOTALL)


@dataclass(frozen=True)
class Table:
    sheet: Sheet
    columns: dict[str, str]  # of the roles that it has
    questions: list[Question]  # one a row; its id is its place in the file


def load(
    path: Path, named: Mapping[str, str | None], page: str | None = None, labels: bool = True
) -> Table:
    """`named` maps roles to columns of another name. Without `labels`, `correct` is not read."""
    sheet = read(path, named.get("question") or "question", page)
    taken = {plain(name) for name in named.values() if name}
    columns = {}
    for role in ROLES:
        asked = named.get(role)
        found = [name for name in sheet.names if plain(name) == plain(asked or role)]
        found = [asked] if asked in found else found
        if not asked and role in taken:  # "--references-column answer" leaves no answers
            continue
        if len(found) > 1:
            raise HeadEntropyError(f"{path} has {found}: choose one with --{role}-column")
        if found:
            columns[role] = found[0]
        elif asked or role == "question":
            raise HeadEntropyError(
                f"{path} has no column {asked or role!r}, only {sheet.names!s:.300}. "
                f"--{role}-column names one of them"
            )
    if labels and "correct" in columns and "answer" not in columns:
        raise HeadEntropyError(
            f"{path} has labels in {columns['correct']!r}, and not the answers that they judge. "
            "Name those with --answer-column, or remove the labels to have references graded"
        )
    used = {role: name for role, name in columns.items() if labels or role != "correct"}
    questions = [
        _question(place, {role: row.get(name) for role, name in used.items()})
        for place, row in zip(sheet.places, sheet.rows, strict=True)
    ]
    return Table(sheet, columns, questions)


def _question(place: str, cells: Mapping[str, Any]) -> Question:
    values = {}
    for role, cell in cells.items():
        try:
            values[role] = _READERS.get(role, _text)(cell)
        except ValueError as error:
            raise HeadEntropyError(f"{place}, {role}: {error}") from None
    text = values.pop("question")
    question = Question(place, text, **{"references": (), **values})
    if len(text) + len(question.context) + len(question.answer or "") > MOST_CHARACTERS:
        raise HeadEntropyError(f"{place}: over the limit of {MOST_CHARACTERS:,} characters a row")
    return question


def _text(cell: Any) -> str:
    if blank(cell):
        return ""
    if isinstance(cell, float) and cell.is_integer():  # a year, in a column with gaps
        cell = int(cell)
    if not isinstance(cell, str | int | float | decimal.Decimal | datetime.date | datetime.time):
        raise ValueError(f"expected text and found {cell!r:.60}")
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        cell = cell.date()
    text = str(cell).replace("\r\n", "\n").replace("\xa0", " ").strip()
    return unicodedata.normalize("NFC", text.encode().decode())  # half a character is refused


def _context(cell: Any) -> str:
    return "\n\n".join(map(_text, cell)) if isinstance(cell, list) else _text(cell)


def _references(cell: Any) -> tuple[str, ...]:
    if isinstance(cell, str) and (text := cell.strip()).startswith("["):
        with contextlib.suppress(ValueError, RecursionError):
            cell = json.loads(text, parse_float=str)
        if isinstance(cell, str) and _LIST_OF_TEXTS.fullmatch(text):
            with contextlib.suppress(ValueError, SyntaxError):
                cell = ast.literal_eval(text)  # as pandas saves a list
            if repr(cell) != text:
                raise ValueError(f'write a list as JSON, like ["a", "b"], not as {text:.60}')
    return tuple(filter(None, map(_text, cell if isinstance(cell, list) else [cell])))


def _verdict(cell: Any) -> bool | None:
    word = unicodedata.normalize("NFKC", _text(cell)).casefold().removesuffix(".0").rstrip(".")
    if word and word not in VERDICTS:
        raise ValueError(f"{cell!r:.60} is no label; write true or false, or leave it empty")
    return VERDICTS.get(word)


_READERS: dict[str, Any] = {"context": _context, "references": _references, "correct": _verdict}
