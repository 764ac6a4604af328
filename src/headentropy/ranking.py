"""The AUROC, which both tunes the probes and fills the tables. NaN ranks as least confident."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def ranks(scores: Array) -> Array:
    """Whole numbers from 0 in the order of the scores, equal where they are equal."""
    return np.unique(np.where(np.isnan(scores), -np.inf, scores), return_inverse=True)[1]


def auroc(scores: Array, correct: Array, strata: Array | None = None) -> float:
    """How often a right answer outscores a wrong one of its stratum. A tie counts half.

    NaN where there is no such pair.
    """
    floor = np.zeros(len(scores), int) if strata is None else ranks(strata) * len(scores)
    keys = floor + ranks(scores)
    wrong, right, floor = np.sort(keys[~correct]), keys[correct], floor[correct]
    before = wrong.searchsorted(floor).sum()
    pairs = wrong.searchsorted(floor + len(scores)).sum() - before
    wins = (wrong.searchsorted(right).sum() + wrong.searchsorted(right, "right").sum()) / 2 - before
    return float(wins / pairs) if pairs else np.nan
