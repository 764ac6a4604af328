"""A detector on the heads' traces together with the token scores of the same pass."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from headentropy.methods import Method
from headentropy.models import label_free, signals
from headentropy.models.probe import FOLDS
from headentropy.ranking import Array

# A label-free score comes first, and the values of heads last.
TOKEN_SIGNALS = [signal.name for signal in [signals.HEADLESS, *signals.TOKENS]]
SIGNALS = [signal.name for signal in [label_free.METHOD, *signals.TOKENS, *signals.HEADS]]
PENALTIES = (1, 3, 10, 30, 100, 300, 1000)
CLIP = 5  # standard deviations
FAMILIAR = 3  # the heads' mean squared z-score at which the fit and the fallback count alike


@dataclass(frozen=True)
class Fit:
    """Ridge regression, which gives way to the label-free score on rows unlike its training rows.

    Weights on heads hold for one kind of question, and on another they are worse than none.
    """

    scalars: int  # the first inputs; the others are a value a head
    mean: list[float]
    deviation: list[float]
    weights: list[float]
    bias: float
    fallback_weight: float
    fallback_bias: float

    def logits(self, x: Array) -> Array:
        z = _standardise(x, np.array(self.mean, np.float32), np.array(self.deviation, np.float32))
        return self.blend(z, z @ np.array(self.weights, np.float32) + self.bias)

    def blend(self, z: Array, fitted: Array) -> Array:
        heads = z[:, self.scalars :]
        novelty = np.einsum("ij,ij->i", heads, heads).astype(float) / max(heads.shape[1], 1)
        trust = 1 / (1 + (novelty / FAMILIAR) ** 4)
        return trust * fitted + (1 - trust) * (self.fallback_weight * z[:, 0] + self.fallback_bias)


class FusedProbe:
    def __init__(self, c: float | None = None) -> None:
        """`c` is for the l1 probes. The penalty here is always tuned, by leaving each row out."""

    def fit(self, x: Array, y: Array, groups: Array | None = None) -> Self:
        """Rows of one of the `groups` are left out together. `held_out` gets each row's logit."""
        from sklearn.linear_model import Ridge, RidgeCV
        from sklearn.model_selection import GroupKFold, cross_val_predict

        scalars = min(len(TOKEN_SIGNALS), x.shape[1])
        mean, deviation = x.mean(0, dtype=float).astype(np.float32), x.std(0)
        deviation[deviation < 1e-5] = 1
        z = _standardise(x, mean, deviation)
        # The label-free score, the token scores, and each value a head weigh alike as groups.
        scale = np.full(x.shape[1], scalars**-0.5, np.float32)
        scale[scalars:] = (max(x.shape[1] - scalars, 1) / len(signals.HEADS)) ** -0.5
        scale[0] = 1
        target = y.astype(np.float32)
        if groups is None or not FOLDS <= len(set(groups)) < len(y):
            ridge = RidgeCV(PENALTIES, scoring="neg_mean_squared_error", store_cv_results=True)
            ridge.fit(z * scale, target)
            held_out = ridge.cv_results_[:, PENALTIES.index(ridge.alpha_)]
        else:
            folds = list(GroupKFold(FOLDS).split(z, y, groups))
            ridge = RidgeCV(PENALTIES, scoring="neg_mean_squared_error", cv=folds)
            ridge.fit(z * scale, target)
            held_out = cross_val_predict(Ridge(ridge.alpha_), z * scale, target, cv=folds)
        slope, bias = _platt(held_out, y)
        self.level = float(ridge.alpha_)
        self.result = Fit(
            scalars,
            mean.tolist(),
            deviation.tolist(),
            (slope * ridge.coef_ * scale).tolist(),
            float(slope * ridge.intercept_ + bias),
            *_platt(z[:, 0], y),
        )
        self.held_out = self.result.blend(z, slope * held_out + bias)
        return self

    def logits(self, x: Array) -> Array:
        return self.result.logits(x)


def _standardise(x: Array, mean: Array, deviation: Array) -> Array:
    z = x - mean
    z /= deviation
    return z.clip(-CLIP, CLIP, out=z)


def _platt(scores: Array, y: Array) -> tuple[float, float]:
    """The slope and the bias that make log-odds of the scores. The slope never turns them round."""
    from sklearn.linear_model import LogisticRegression

    centre, spread = float(scores.mean()), float(scores.std()) or 1.0
    model: Any = LogisticRegression().fit((scores[:, None] - centre) / spread, y)
    slope = max(float(model.coef_[0, 0]), 0.05) / spread
    return slope, float(model.intercept_[0]) - slope * centre


def _method(name: str, names: list[str]) -> Method:
    return Method(
        name, signals.columns(names), lambda rows: signals.inputs(rows, names), FusedProbe
    )


METHODS = [_method("fused_probe", SIGNALS), _method("token_probe", TOKEN_SIGNALS)]
