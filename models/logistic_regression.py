"""The paper's probe: logistic regression with an l1 penalty, on standardised values."""

import numpy as np

from headentropy.methods import probe
from headentropy.models.probe import Probe
from headentropy.ranking import Array

TOLERANCE = 1e-4


class L1Probe(Probe):
    """The levels are values of C."""

    LEVELS = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0)

    def logits(self, x: Array) -> Array:
        used = np.flatnonzero(self.weights)
        return np.asarray(self.standardise(x, used) @ self.weights[used] + self.bias)

    def contributions(self, x: Array) -> Array:
        """[n, D]: each value's Shapley value for the logit, against the training rows' mean."""
        return np.asarray(self.standardise(x) * self.weights.astype(np.float32))

    def _choose(self, x: Array, y: Array) -> float:
        return self.c or super()._choose(x, y)

    def _start(self, x: Array, y: Array) -> None:
        super()._start(x, y)
        self.weights, self.bias = np.zeros(x.shape[1]), 0.0
        self.residuals = y - y.mean()

    def _grow(self, level: float) -> None:
        """Give the solver only the columns that can have a weight.

        A weight stays zero while the loss's gradient along it is within the penalty. So solving on
        a guess of the other columns, until none outside breaks that bound, solves the whole.
        The bias is one more column, and so is penalised too, as by the paper's liblinear.
        """
        from scipy.special import expit
        from sklearn.linear_model import LogisticRegression

        model = LogisticRegression(
            alpha=1 / level,
            l1_ratio=1,
            solver="newton-cd-gram",
            tol=TOLERANCE,
            fit_intercept=False,
            warm_start=True,
        )
        used, solved = self.weights != 0, False
        while True:
            pull = level * np.abs(self.residuals.astype(np.float32) @ self.x) * ~used
            if solved and pull.max() <= 1:
                return
            strongest = np.argsort(-pull)[: max(128, 2 * used.sum())]
            used[strongest[pull[strongest] >= min(0.8, pull.max())]] = True
            x = np.column_stack([self.x.compress(used, 1), np.ones(len(self.x), self.x.dtype)])
            model.coef_ = np.append(self.weights[used], self.bias)[None]
            [solution] = model.fit(x, self.y).coef_
            self.weights[used], self.bias = solution[:-1], float(solution[-1])
            self.residuals, solved = self.y - expit(model.decision_function(x)), True


METHODS = [probe("head_entropy_probe", "trace", L1Probe)]
