"""Score the answers in a file, or answer its questions, and write every row with its scores."""

import argparse
import logging
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from headentropy.commands.shared import check_outputs, make_scorer
from headentropy.job import Setup
from headentropy.records import HeadEntropyError
lazy from headentropy import report
lazy from headentropy.arguments import Item
lazy from headentropy.disk import write_atomically, write_text
lazy from headentropy.sheets import reading, roles, writing

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="CSV, TSV, JSON Lines, JSON, Parquet or xlsx")
    add("--model", required=True, help="a key, a Hub id or a folder")
    add("--out", type=Path, required=True, help="in any of those forms")
    add("--detector", type=Path, help="from `headentropy calibrate`")
    add("--report", type=Path, metavar="PAGE", help="also write HTML, the least trusted first")
    add("--prefix", default="", help="for the added columns, if FILE has such names already")
    Setup.add_arguments(parser)


def run(options: argparse.Namespace) -> int:
    setup = Setup.parsed(options)
    check_outputs([options.out, options.report], [options.file, options.detector])
    table = roles.load(options.file, setup.columns, setup.sheet, labels=False)
    sheet, has = table.sheet, table.columns
    added = ["answer"] * ("answer" not in has) + ["head_entropy", "confidence"]
    added += ["correct"] * ("references" in has and "correct" not in has) + ["abstain", "reason"]
    names = {field: options.prefix + field for field in added}
    taken = set(map(reading.plain, sheet.names))
    if clashes := [name for name in names.values() if reading.plain(name) in taken]:
        raise HeadEntropyError(
            f"{sheet.path} already has a column {clashes[0]!r}. To keep both, name the added ones "
            f"with a prefix, such as --prefix {options.prefix or 'new'}_"
        )
    writing.encode(sheet, options.out)  # what that form cannot hold is refused before the work

    scorer = make_scorer(options.model, setup, options.detector)
    results, grades = scorer.results([Item(question) for question in table.questions])
    rows = [
        row | {names[f]: grade if f == "correct" else _cell(getattr(result, f)) for f in added}
        for row, result, grade in zip(sheet.rows, results, grades, strict=True)
    ]
    scored = replace(sheet, names=[*sheet.names, *names.values()], rows=rows)
    write_atomically(options.out, lambda file: file.write(writing.encode(scored, options.out)))
    if options.report:
        column = names.get("correct", has.get("correct") if "answer" in has else None)
        verdicts = [row.get(column) for row in rows] if column else None
        title = f"{sheet.path.name}, scored by {options.model}"
        write_text(options.report, report.page(title, table.questions, results, verdicts))
    did = (
        f"scored the answers in {has['answer']!r}" if "answer" in has else "answered the questions"
    )
    abstaining = sum(result.abstain for result in results)
    log.info("%s: %s has %d rows, of which %d abstain", did, options.out, len(rows), abstaining)
    return 0


def _cell(value: Any) -> Any:
    return None if isinstance(value, float) and not math.isfinite(value) else value
