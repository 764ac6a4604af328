"""Probes that are not linear. Training for longer makes them more flexible."""

import numpy as np

from headentropy.models.probe import Probe
from headentropy.ranking import Array

BATCH = 128


class MLPProbe(Probe):
    """The network of ICR Probe. The levels count updates, rounded up to whole epochs."""

    LEVELS = (25, 50, 100, 200, 400, 800, 1600)

    def logits(self, x: Array) -> Array:
        values = self.standardise(x)
        for weights, bias in zip(self.model.coefs_, self.model.intercepts_, strict=True):
            logits = values @ weights + bias  # `predict_proba` would round the surest to ties
            values = np.maximum(logits, 0)
        return np.asarray(logits[:, 0], float)

    def _start(self, x: Array, y: Array) -> None:
        from sklearn.neural_network import MLPClassifier

        super()._start(x, y)
        shuffling = np.random.RandomState(0)
        self.model = MLPClassifier(
            (128, 64, 32), batch_size=min(BATCH, len(y)), random_state=shuffling
        )
        self.updates = 0

    def _grow(self, level: float) -> None:
        while self.updates < level:
            self.model.partial_fit(self.x, self.y, classes=[False, True])
            self.updates += -(-len(self.y) // BATCH)


class TreeProbe(Probe):
    """Gradient-boosted trees. The levels count trees."""

    LEVELS = (25, 50, 100, 200)

    def logits(self, x: Array) -> Array:
        return np.asarray(self.model.decision_function(self.standardise(x)))

    def _start(self, x: Array, y: Array) -> None:
        from sklearn.ensemble import HistGradientBoostingClassifier

        super()._start(x, y)
        self.model = HistGradientBoostingClassifier(
            max_depth=3, max_bins=32, early_stopping=False, warm_start=True, random_state=0
        )

    def _grow(self, level: float) -> None:
        self.model.set_params(max_iter=int(level)).fit(self.x, self.y)
