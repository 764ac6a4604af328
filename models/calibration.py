"""From labelled answers to a detector: half of the questions fit it, and half certify it."""

import hashlib
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from headentropy.bootstrap import Bootstrap, interval
from headentropy.columns import Columns
from headentropy.models import threshold
from headentropy.models.detector import Conditions, Detector, probability
from headentropy.models.fused_probe import SIGNALS, FusedProbe
from headentropy.models.probe import FOLDS, trainable
from headentropy.models.signals import inputs
from headentropy.ranking import Array, auroc
from headentropy.records import HeadEntropyError, Question

FEWEST_QUESTIONS = 40


def check_questions(questions: Iterable[Question], max_error: float, level: float) -> None:
    """Before a model answers them."""
    check_target(len({(q.context, q.text) for q in questions}), max_error, level)


def check_target(questions: int, max_error: float, level: float) -> None:
    """Refuse what that many distinct, labelled questions could never show."""
    if not 0 < max_error <= 1:
        raise HeadEntropyError(f"--max-error is a share above 0, such as 0.1, not {max_error}")
    if not 0.5 <= level < 1:
        raise HeadEntropyError(f"--level must be from 0.5 to below 1, not {level}")
    if questions < (fewest := max(2 * threshold.fewest_rows(max_error, level), FEWEST_QUESTIONS)):
        raise HeadEntropyError(
            f"too few labels: {questions} distinct questions. An error rate of "
            f"{100 * max_error:g}% needs {fewest} even if no answer is wrong, and in practice "
            "several times as many"
        )


def calibrate(
    rows: Columns,
    correct: Array,
    sound: Array,
    model: str,
    conditions: Conditions,
    max_error: float,
    level: float,
) -> Detector:
    """Rows that are not `sound` always abstain, and count only against the coverage."""
    group, chosen = _groups(rows)
    check_target(len(chosen), max_error, level)
    x = inputs(rows, SIGNALS)
    sound = sound & np.isfinite(x).all(1)
    fitting = np.flatnonzero((group < len(chosen) // 2) & sound)
    held = chosen[len(chosen) // 2 :]
    testing = held[sound[held]]
    if not trainable(correct[fitting]) or not len(testing):
        raise HeadEntropyError(
            f"too few labels of one kind: {correct[sound].sum()} finished answers are right and "
            f"{(~correct[sound]).sum()} wrong, and the half that fits needs {FOLDS} of each"
        )
    y = correct[testing]

    def trial(x: Array) -> tuple[FusedProbe, Array, Callable[[float], Any]]:
        probe = FusedProbe().fit(x[fitting], correct[fitting], group[fitting])
        expected, stated = probability(probe.held_out), probability(probe.logits(x[testing]))

        def certified(error: float) -> float | None:
            return threshold.certify(threshold.candidates(expected, error), stated, y, error, level)

        return probe, stated, certified

    probe, ours, certified = trial(x)
    logprob = inputs(rows, ["sequence_logprob"])
    _, theirs, their_certified = trial(logprob)
    safe, draws = certified(max_error), Bootstrap(y)
    report = {
        "rows": len(correct),
        "right": int(correct.sum()),
        "unsound": int((~sound).sum()),
        "fitted_on": len(fitting),
        "certified_on": len(held),
        "detector": _outcome(ours, ours, y, safe, len(held)),
        "sequence_logprob": _outcome(
            logprob[testing, 0], theirs, y, their_certified(max_error), len(held)
        ),
        "auroc_gain": interval(draws.aurocs(ours) - draws.aurocs(logprob[testing, 0])),
    }
    if safe is None:
        easier = next(
            e for e in np.arange(1, 21) / 20 if e > max_error and certified(e) is not None
        )
        raise HeadEntropyError(
            f"an error rate of {100 * max_error:g}% cannot be guaranteed from these labels, so no "
            f"detector was made.\n{describe(report)}\nLabel more rows, or allow more errors: these "
            f"rows support --max-error {easier:g}"
        )
    return Detector(model, conditions, safe, max_error, level, report, list(SIGNALS), probe.result)


def describe(report: dict[str, Any]) -> str:
    lines = [
        f"{report['right']} of {report['rows']} answers are right, and {report['unsound']} are "
        f"empty or cut off. {report['fitted_on']} fitted the detector.",
        f"On the {report['certified_on']} other questions:",
        f"  {'':18}AUROC   accepted   wrong among them",
    ]
    for name in ("detector", "sequence_logprob"):
        own = report[name]
        wrong = "no safe threshold" if own["error"] is None else f"{own['error']:.1%}"
        lines.append(f"  {name:18}{own['auroc']:<8.3f}{own['coverage']:<11.1%}{wrong}")
    low, high = report["auroc_gain"]
    verdict = "better than" if low > 0 else "WORSE than" if high < 0 else "not clearly apart from"
    lines.append(
        f"The detector is {verdict} the log-probability (95% interval of the difference in AUROC: "
        f"{low:+.3f} to {high:+.3f})."
    )
    return "\n".join(lines)


def _groups(rows: Columns) -> tuple[Array, Array]:
    """Each row's question as a number, in the order of their hashes, and a row of each question.

    Several answers to one question are not independent, so only one of them may certify.
    """
    keys = [hashlib.sha256(ids.tobytes()).hexdigest() for ids in rows.array("prompt_ids")]
    group = np.unique(keys, return_inverse=True)[1]
    shuffled = np.random.default_rng(0).permutation(len(group))
    return group, shuffled[np.unique(group[shuffled], return_index=True)[1]]


def _outcome(scores: Array, stated: Array, y: Array, safe: float | None, n: int) -> dict[str, Any]:
    accepted = y[stated >= (np.inf if safe is None else safe)]
    return {
        "auroc": auroc(scores, y),
        "coverage": len(accepted) / n,
        "error": float(1 - accepted.mean()) if len(accepted) else None,
    }
