"""An abstention threshold with a finite-sample guarantee on the error rate of what it accepts.

This is Learn then Test (Angelopoulos et al., 2021) with exact binomial tests in a fixed sequence.
"""

import math

import numpy as np

from headentropy.ranking import Array

STEPS = 50


def fewest_rows(max_error: float, level: float) -> int:
    """How many answers must be accepted, all of them right, for any guarantee at all."""
    return math.ceil(math.log(1 - level) / math.log(1 - max_error)) if max_error < 1 else 1


def candidates(probabilities: Array, max_error: float) -> Array:
    """Thresholds to test, from the one likeliest to pass downwards. Needs no labels.

    They end at a half: room in the error rate is no reason to accept a likely wrong answer.
    """
    ordered = np.sort(probabilities)[::-1]
    counts = np.unique(np.linspace(0, len(ordered), STEPS + 1)[1:].round().astype(int).clip(1))
    expected = np.cumsum(1 - ordered)[counts - 1] / counts
    first = np.argmax((max_error - expected) * np.sqrt(counts))
    return np.append(ordered[counts[first:-1] - 1], 0).clip(min(0.5, 1 - max_error))


def certify(
    thresholds: Array, probabilities: Array, correct: Array, max_error: float, level: float
) -> float | None:
    """The last threshold before the first that these rows cannot show to be safe.

    The rows must be independent, and have had no part in the scores or the thresholds. Then an
    unsafe result needs the first unsafe threshold to pass, which has a chance of 1 - `level`.
    """
    from scipy.special import bdtr

    if max_error == 1:
        return 0.0
    safe = None
    for threshold in thresholds:
        accepted = correct[probabilities >= threshold]
        if not len(accepted) or bdtr((~accepted).sum(), len(accepted), max_error) > 1 - level:
            break
        safe = float(threshold)
    return safe
