"""Lookback Lens (Chuang et al., 2024): how much of each head's attention goes to the prompt."""

from __future__ import annotations

from typing import TYPE_CHECKING

from headentropy.engine.taps import AttentionTap, Capture, Layout
from headentropy.methods import Feature, mean_score, probe
from headentropy.models.logistic_regression import L1Probe
from headentropy.records import Spans

if TYPE_CHECKING:
    from torch import Tensor


def _masses(weights: Tensor, layout: Layout) -> Tensor:
    """[B, R, 2, H]: the attention on the prompt, and on the response."""
    masses = layout.regions @ weights.flatten(1, 2).mT
    return masses.unflatten(2, weights.shape[1:3]).permute(0, 3, 1, 2)


MASSES = AttentionTap(_masses)


def lookback(capture: Capture, spans: Spans) -> Tensor | None:
    """[L, H]: the mean weight of a prompt key against that of a response key, over all rows."""
    if not spans.response:
        return None
    prompt, response = capture.rows(MASSES, spans.response).unbind(2)
    prompt = prompt / spans.response.start
    response = response / response.new_ones(len(response), 1, 1).cumsum(0)
    return (prompt / (prompt + response).clamp_min(1e-38)).mean(0)


FEATURES = [Feature("lookback", (MASSES,), {"lookback": lookback})]
METHODS = [mean_score("lookback_mean", "lookback"), probe("lookback_probe", "lookback", L1Probe)]
