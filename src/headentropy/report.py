"""One HTML page of scored answers, the least trusted first. It loads and runs nothing."""

from collections.abc import Sequence
from html import escape

import numpy as np

from headentropy.records import Question
from headentropy.result import Result

SHOWN = 5000  # rows: a browser lays out no more at ease
STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; margin: 2em auto; max-width: 80em; padding: 0 1em }
table { border-collapse: collapse; width: 100% }
th { background: #eee; position: sticky; top: 0 }
th, td { border-bottom: 1px solid #ddd; padding: .4em .6em; text-align: left; vertical-align: top }
td { overflow-wrap: anywhere; white-space: pre-wrap }
td.short { font-variant-numeric: tabular-nums; white-space: nowrap }
summary { color: #555; cursor: pointer; white-space: nowrap }
b { color: #a34700 }
"""


def page(
    title: str,
    questions: Sequence[Question],
    results: Sequence[Result],
    verdicts: Sequence[object] | None,
) -> str:
    order = sorted(range(len(results)), key=lambda n: results[n].confidence)[:SHOWN]
    rows = []
    for n in order:
        question, result = questions[n], results[n]
        more = result.response if result.response.strip() != "".join(result.tokens).strip() else ""
        references = "\n".join(question.references)
        cells = [
            f'<td class="short">{n + 1}',
            f"<td>{escape(question.text)}{_folded('context', question.context)}",
            f"<td>{result.shaded()}{_folded('whole response', more)}"
            + (f"<div><b>abstains: {escape(result.reason)}</b></div>" if result.reason else ""),
            *(f'<td class="short">{_number(x)}' for x in (result.confidence, result.head_entropy)),
        ]
        if verdicts:
            verdict = "" if verdicts[n] is None else escape(str(verdicts[n]))
            cells.append(f"<td>{verdict}{_folded('references', references)}")
        rows.append(f"<tr>{''.join(cells)}</tr>")
    names = [
        "row",
        "question",
        "answer",
        "confidence",
        "HeadEntropy",
        *["correct"] * bool(verdicts),
    ]
    meaning = (
        "the detector's probability that the answer is right"
        if results[0].calibrated
        else "a score for ranking answers, and no probability"
    )
    rest = f" The first {SHOWN:,} are shown." if len(results) > SHOWN else ""
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width">'
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
        f"<title>{escape(title)}</title><style>{STYLE}</style><h1>{escape(title)}</h1>"
        f"<p>{len(results):,} answers, the least trusted first; "
        f"{sum(result.abstain for result in results):,} abstain.{rest} Confidence is {meaning}. "
        "Within an answer, a darker token had more diffuse attention.</p>"
        f"<table><tr>{''.join(f'<th>{name}' for name in names)}</tr>\n"
        + "\n".join(rows)
        + "</table></html>\n"
    )


def _folded(name: str, text: str) -> str:
    return f"<details><summary>{name}</summary>{escape(text)}</details>" if text else ""


def _number(value: float) -> str:
    return f"{value:.3f}" if np.isfinite(value) else ""
