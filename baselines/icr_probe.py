"""ICR Probe (Zhang et al., 2025): whether a layer moves a token towards those it attends to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from headentropy.engine.taps import AttentionTap, Capture, HiddenTap, Layout
from headentropy.methods import Feature, mean_score, probe
from headentropy.models.logistic_regression import L1Probe
from headentropy.models.nonlinear import MLPProbe
from headentropy.records import Spans

if TYPE_CHECKING:
    from torch import Tensor

TOP = 20
ROWS = 128  # projected at once, so that memory is linear in length
VALUES = 1 << 20  # of hidden states in float32 at once


def _strongest(weights: Tensor, layout: Layout) -> Tensor:
    """[B, R, 2 TOP]: the largest weights on response keys, summed over heads, and their positions.

    Where a row sees fewer such keys, the other weights are 0.
    """
    import torch

    return torch.cat(weights.sum(1).mul_(layout.regions[:, 1:]).topk(TOP, sorted=False), -1)


def _stacked(states: Sequence[Tensor]) -> Tensor:
    import torch

    return torch.stack(tuple(states), 1)


STRONGEST, STATES = AttentionTap(_strongest), HiddenTap(_stacked)


def icr(capture: Capture, spans: Spans) -> Tensor | None:
    """[L]"""
    if not spans.response:
        return None
    weights, positions = capture.rows(STRONGEST, spans.response).transpose(0, 1).split(TOP, -1)
    keys = (positions.long() - spans.response.start).clamp_min(0) * (weights > 0)  # [L, n, TOP]
    states = capture.rows(STATES, spans.response).transpose(0, 1)  # [L + 1, n, D]
    projections = weights.new_empty(weights.shape)
    step = max(VALUES // states[0].numel(), 1)
    for layer in range(0, len(keys), step):
        x = states[layer : layer + step + 1].float()
        updates, lengths = x[1:] - x[:-1], x[:-1].norm(dim=-1).clamp_min(1e-12)[:, None]
        for row in range(0, x.shape[1], ROWS):
            stop = row + ROWS
            place = slice(layer, layer + step), slice(row, stop)
            along = updates[:, row:stop] @ x[:-1, :stop].mT / lengths[..., :stop]
            projections[place] = along.gather(2, keys[place])
    p, q = (_distribution(values, weights > 0) for values in (weights, projections))
    middle = (p + q) / 2
    return ((p.xlogy(p) + q.xlogy(q)) / 2 - middle.xlogy(middle)).sum(-1).mean(-1)


def _distribution(values: Tensor, seen: Tensor) -> Tensor:
    """The softmax of the standardised values that are `seen`."""
    count = seen.sum(-1, keepdim=True)
    centred = (values - (values * seen).sum(-1, keepdim=True) / count.clamp_min(1)) * seen
    deviation = centred.norm(dim=-1, keepdim=True) / (count - 1).clamp_min(1).sqrt()
    return (centred / deviation.clamp_min(1e-30)).masked_fill(~seen, -1e30).softmax(-1)


FEATURES = [Feature("icr", (STRONGEST, STATES), {"icr": icr})]
METHODS = [
    mean_score("icr_mean", "icr"),
    probe("icr_probe", "icr", L1Probe),
    probe("icr_mlp_probe", "icr", MLPProbe),
]
