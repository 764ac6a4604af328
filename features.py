"""HeadEntropy: the trace of the softmax Jacobian of each head, averaged over the answer span."""

from __future__ import annotations

from typing import TYPE_CHECKING

from headentropy.engine.taps import AttentionTap, Capture, Layout, NormTap
from headentropy.methods import Feature, mean_score, span_mean
from headentropy.records import Spans

if TYPE_CHECKING:
    from torch import Tensor


def jacobian_trace(p: Tensor) -> Tensor:
    """The trace of diag(p) - p p^T for softmax rows p [..., K]: 1 - sum p^2, or 1 - exp(-H2)."""
    return TRACE.read(p.norm(dim=-1))


def _shannon(weights: Tensor, _: Layout) -> Tensor:
    return -weights.clamp_min(1e-30).log_().mul_(weights).sum(-1).mT


TRACE = NormTap(lambda norms: 1 - norms.square(), prompt=True)  # [rows, L, H]
SHANNON = AttentionTap(_shannon)


def _largest(capture: Capture, spans: Spans) -> Tensor | None:
    return capture.rows(TRACE, spans.answer).amax(0) if spans.answer else None


def _smallest(capture: Capture, spans: Spans) -> Tensor | None:
    return capture.rows(TRACE, spans.answer).amin(0) if spans.answer else None


FEATURES = [
    Feature("trace", (TRACE,), {"trace": lambda c, s: span_mean(c, TRACE, s.answer)}),
    # The answer text's own rows, and the row that chose its first token.
    Feature(
        "trace_text",
        (TRACE,),
        {
            "trace_text": lambda c, s: span_mean(c, TRACE, s.text),
            "trace_first": lambda c, s: c.predicting(TRACE, s.text[:1]) if s.text else None,
        },
    ),
    # The variants that the paper's ablations compare.
    Feature(
        "variants",
        (TRACE, SHANNON),
        {
            "trace_max": _largest,
            "trace_min": _smallest,
            "trace_question": lambda c, s: span_mean(c, TRACE, s.question),
            "trace_thinking": lambda c, s: span_mean(c, TRACE, s.thinking),
            "shannon": lambda c, s: span_mean(c, SHANNON, s.answer),
        },
        reach="question",
    ),
]

# The training-free score: the sharper the heads, the more likely the answer is correct.
HEAD_ENTROPY = mean_score("head_entropy", "trace", sign=-1)
METHODS = [HEAD_ENTROPY]
