"""What the tables report beside the AUROC. Tied scores count as their average over all orders."""

import numpy as np

from headentropy.ranking import Array, ranks

BINS = 30


def ties(scores: Array, correct: Array) -> tuple[Array, Array]:
    """The answers, and the right answers, at each distinct score, from the most confident down."""
    rank = ranks(scores)
    return np.bincount(rank)[::-1], np.bincount(rank, correct)[::-1]


def pr_auc(scores: Array, correct: Array) -> float:
    """Average precision, with right answers as the positive class."""
    answers, right = ties(scores, correct)
    return float(right @ (right.cumsum() / answers.cumsum()) / right.sum())


def accuracy_by_coverage(scores: Array, correct: Array) -> Array:
    """The accuracy of the 1, 2, ... n most confident answers."""
    answers, right = ties(scores, correct)
    return np.repeat(right / answers, answers).cumsum() / np.arange(1, len(scores) + 1)


def prr(scores: Array, correct: Array) -> float:
    """The prediction-rejection ratio: 0 for a random order, and 1 for the best."""
    ours, best = (accuracy_by_coverage(x, correct).mean() for x in (scores, correct.astype(float)))
    return float((ours - correct.mean()) / (best - correct.mean()))


def reliability(probabilities: Array, correct: Array, bins: int) -> tuple[Array, Array, Array]:
    """The mean probability, the accuracy and the size of each bin of equal width that has rows."""
    which = np.linspace(0, 1, bins + 1)[1:-1].searchsorted(probabilities)
    sizes = np.bincount(which)
    stated, right = (np.bincount(which, x)[sizes > 0] for x in (probabilities, correct))
    sizes = sizes[sizes > 0]
    return stated / sizes, right / sizes, sizes


def ece(probabilities: Array, correct: Array) -> float:
    stated, accuracy, sizes = reliability(probabilities, correct, BINS)
    return float(np.average(np.abs(stated - accuracy), weights=sizes))


def brier(probabilities: Array, correct: Array) -> float:
    return float(np.mean((probabilities - correct) ** 2))


def pairs_within(strata: Array, correct: Array) -> int:
    """How many pairs of a right and a wrong answer share a stratum."""
    answers, right = ties(strata, correct)
    return int(right @ (answers - right))
