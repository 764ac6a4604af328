"""What all probes share: standardised inputs, and one way to choose their capacity."""

from abc import ABC, abstractmethod
from typing import ClassVar, Self

import numpy as np

from headentropy.ranking import Array, auroc

FOLDS = 4


def trainable(y: Array) -> bool:
    """Whether every fold can have a right and a wrong answer."""
    return bool(min(y.sum(), len(y) - y.sum()) >= FOLDS)


def folds(y: Array) -> Array:
    """Each row's fold: within a class, rows are dealt out in turn. Runs are shuffled already."""
    return np.where(y, np.cumsum(y), np.cumsum(~y)) % FOLDS


class Probe(ABC):
    """A classifier that can be grown through `LEVELS`, from the simplest to the most flexible.

    Cross-validation on the training rows climbs them until the AUROC is clearly past its best.
    """

    LEVELS: ClassVar[tuple[float, ...]]

    def __init__(self, c: float | None = None) -> None:
        """`c` fixes the C of a logistic regression. Other probes are always tuned."""
        self.c = c

    def fit(self, x: Array, y: Array) -> Self:
        """`x` is [n, D] and `y` is boolean."""
        self.level = self._choose(x, y)
        self._start(x, y)
        self._grow(self.level)
        del self.x, self.y
        return self

    @abstractmethod
    def logits(self, x: Array) -> Array:
        """[n]: the log-odds that each answer is correct."""

    @abstractmethod
    def _grow(self, level: float) -> None:
        """Fit `self.x` to `self.y` at a level above the last."""

    def standardise(self, x: Array, columns: Array | slice = slice(None)) -> Array:
        centred = x[:, columns] - self.mean[columns]
        centred /= self.deviation[columns]
        return np.asarray(centred)

    def _start(self, x: Array, y: Array) -> None:
        self.mean = x.mean(0, dtype=float).astype(np.float32)
        self.x, self.y = x - self.mean, y
        self.deviation = np.sqrt(np.einsum("ij,ij->j", self.x, self.x) / len(x))
        self.deviation[self.deviation == 0] = 1
        self.x /= self.deviation

    def _choose(self, x: Array, y: Array) -> float:
        held = [folds(y) == fold for fold in range(FOLDS)]
        probes = [type(self)() for _ in held]
        for probe, out in zip(probes, held, strict=True):
            probe._start(x[~out], y[~out])
        tests = [(x[out], y[out]) for out in held]
        best, chosen = 0.0, self.LEVELS[-1]
        for level in self.LEVELS:
            for probe in probes:
                probe._grow(level)
            scores = [
                (p.logits(rows), right) for p, (rows, right) in zip(probes, tests, strict=True)
            ]
            if any(np.ptp(logits) == 0 for logits, _ in scores):
                continue  # too simple to rank anything
            score = float(np.mean([auroc(*pair) for pair in scores]))
            if score > best:
                best, chosen = score, level
            elif score < best - 0.5 / np.sqrt(len(y)):  # about one standard error
                break
        return chosen
