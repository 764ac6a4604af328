"""ICR Probe (Zhang et al., 2025): whether a layer moves a token towards those it attends to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from headentropy.engine.taps import AttentionTap, HiddenTap, Layout, ResponseTap
from headentropy.methods import Feature, mean_score, probe
from headentropy.models.logistic_regression import L1Probe
from headentropy.models.nonlinear import MLPProbe

if TYPE_CHECKING:
    from torch import Tensor

TOP = 20
ROWS = 128  # projected at once, so that memory is linear in length
VALUES = 1 << 20  # of hidden states in float32 at once, on a CPU


def _strongest(weights: Tensor, layout: Layout) -> Tensor:
    """[B, R, 2 TOP]: the largest weights on response keys, summed over heads, and their places.

    Places count from the response's start. Where a row sees fewer such keys, the weights are 0.
    """
    import torch

    top, keys = weights.sum(1).mul_(layout.regions[:, 1:]).topk(TOP, sorted=False)
    return torch.cat([top, keys - layout.prompt_length[..., None]], -1)


def _stacked(states: Sequence[Tensor]) -> Tensor:
    import torch

    return torch.stack(tuple(states), 1)


def _icr(real: Tensor, strongest: Tensor, states: Tensor) -> Tensor:
    """[B, L] from the responses' strongest keys [B, n, L, 2 TOP] and states [B, n, L + 1, D]."""
    weights, keys = strongest.transpose(1, 2).split(TOP, -1)
    keys, states = keys.long() * (weights > 0), states.transpose(1, 2)
    projections = weights.new_empty(weights.shape)
    step = max((VALUES if states.is_cpu else 64 * VALUES) // states[:, 0].numel(), 1)
    for layer in range(0, keys.shape[1], step):
        x = states[:, layer : layer + step + 1].float()
        updates, x = x.diff(dim=1), x[:, :-1]
        lengths = x.norm(dim=-1).clamp_min(1e-12)[:, :, None]
        for row in range(0, x.shape[2], ROWS):
            stop = row + ROWS
            place = slice(None), slice(layer, layer + step), slice(row, stop)
            along = updates[:, :, row:stop] @ x[:, :, :stop].mT / lengths[..., :stop]
            projections[place] = along.gather(3, keys[place])
    p, q = (_distribution(values, weights > 0) for values in (weights, projections))
    middle = (p + q) / 2
    divergences = ((p.xlogy(p) + q.xlogy(q)) / 2 - middle.xlogy(middle)).sum(-1)
    return (divergences * real[:, None]).sum(-1) / real.sum(-1, keepdim=True)


def _distribution(values: Tensor, seen: Tensor) -> Tensor:
    """The softmax of the standardised values that are `seen`."""
    count = seen.sum(-1, keepdim=True)
    centred = (values - (values * seen).sum(-1, keepdim=True) / count.clamp_min(1)) * seen
    deviation = centred.norm(dim=-1, keepdim=True) / (count - 1).clamp_min(1).sqrt()
    return (centred / deviation.clamp_min(1e-30)).masked_fill(~seen, -1e30).softmax(-1)


ICR = ResponseTap(_icr, (AttentionTap(_strongest), HiddenTap(_stacked)))

FEATURES = [Feature("icr", (ICR,), {"icr": lambda capture, _: capture.values.get(ICR)})]
METHODS = [
    mean_score("icr_mean", "icr"),
    probe("icr_probe", "icr", L1Probe),
    probe("icr_mlp_probe", "icr", MLPProbe),
]
