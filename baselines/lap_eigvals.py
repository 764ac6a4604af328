"""LapEigvals (arXiv 2502.17598): the largest eigenvalues of each head's attention Laplacian."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from headentropy.baselines.llm_check import DIAGONAL
from headentropy.engine.taps import Capture, ReceivedTap
from headentropy.methods import Feature, probe
from headentropy.models.logistic_regression import L1Probe
from headentropy.ranking import Array
from headentropy.records import Spans

if TYPE_CHECKING:
    from torch import Tensor

TOP, COMPONENTS = 10, 512
RECEIVED, OWN = ReceivedTap(), replace(DIAGONAL, prompt=True)


def eigenvalues(capture: Capture, spans: Spans) -> Tensor | None:
    """[L, H, TOP]. The Laplacian is triangular, so its eigenvalues are its diagonal."""
    if not spans.response:
        return None
    received, own = (capture.rows(tap, range(spans.response.stop)) for tap in (RECEIVED, OWN))
    later_rows = received.new_ones(len(received), 1, 1).cumsum(0).flip(0)
    return (received / later_rows - own).permute(1, 2, 0).topk(TOP)[0]


class ReducedProbe(L1Probe):
    """The same probe, on the principal components of its training rows."""

    def logits(self, x: Array) -> Array:
        return super().logits(self.pca.transform(x))

    def _start(self, x: Array, y: Array) -> None:
        from sklearn.decomposition import PCA

        self.pca = PCA(min(COMPONENTS, len(x) - 1, x.shape[1]), random_state=0).fit(x)
        super()._start(self.pca.transform(x), y)


FEATURES = [Feature("lap_eigvals", (RECEIVED, OWN), {"lap_eigvals": eigenvalues}, "prompt", False)]
METHODS = [probe("lap_eigvals_probe", "lap_eigvals", ReducedProbe)]
