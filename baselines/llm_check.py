"""LLM-Check (Sriramanan et al., 2024): attention, hidden and logit scores of the answer span."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from headentropy.baselines.output_distribution import LOGPROB, entropy
from headentropy.engine.taps import AttentionTap, Capture, HiddenTap, Layout, LogitTap
from headentropy.methods import Feature, Method, Pool, mean_score
from headentropy.records import Spans

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import Tensor

    from headentropy.columns import Columns

RIDGE = 0.001
TOP_LOGITS = 50


def chosen_layer(layers: int) -> int:
    return 4 * layers // 5


def _diagonal(weights: Tensor, layout: Layout) -> Tensor:
    own = layout.position[:, None, :, None].expand(-1, weights.shape[1], -1, -1)
    return weights.gather(3, own)[..., 0].mT


DIAGONAL = AttentionTap(_diagonal)  # [rows, L, H]: the attention of a token on itself
STATES = HiddenTap(lambda states: states[chosen_layer(len(states) - 1)])
TOP_ENTROPY = LogitTap(lambda x, _: entropy(x.topk(TOP_LOGITS, sorted=False)[0].log_softmax(-1)))


def _attention(capture: Capture, span: range) -> Tensor:
    """[L]"""
    return capture.rows(DIAGONAL, span).clamp_min(1e-38).log().mean(0).sum(-1)


def _hidden(capture: Capture, span: range) -> Tensor:
    """The mean log singular value of a positive definite matrix is its log determinant over n."""
    states = capture.rows(STATES, span).cpu().double()
    states = states - states.mean(1, keepdim=True)
    gram = states @ states.T
    gram.diagonal().add_(RIDGE)
    return gram.logdet() / len(span)


def _on_answer(score: Any) -> Pool:
    def pool(capture: Capture, spans: Spans) -> Tensor | None:
        return score(capture, spans.answer) if spans.answer else None

    return pool


def _at_chosen_layer(run: Columns) -> NDArray[Any]:
    scores = run.matrix("llm_check")
    return scores[:, chosen_layer(scores.shape[1])]


SCORES = {
    "llm_check_hidden": _hidden,
    "llm_check_perplexity": lambda c, span: c.predicting(LOGPROB, span).mean().neg().exp(),
    "llm_check_entropy": lambda c, span: c.predicting(TOP_ENTROPY, span).mean(),
}
FEATURES = [
    Feature(
        "llm_check",
        (DIAGONAL, STATES, LOGPROB, TOP_ENTROPY),
        {name: _on_answer(score) for name, score in {"llm_check": _attention, **SCORES}.items()},
    )
]
METHODS = [
    Method("llm_check", ("llm_check",), _at_chosen_layer),
    *(mean_score(name, name, sign=-1) for name in SCORES),
]
