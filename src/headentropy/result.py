"""What `Scorer` says of one answer."""

import html
from dataclasses import dataclass, field

import numpy as np

from headentropy.ranking import Array


@dataclass(frozen=True, eq=False)
class Result:
    """In `head_entropy` and `confidence`, higher means more likely correct."""

    question: str
    answer: str
    head_entropy: float  # minus the mean of `per_head`; NaN without an answer span
    confidence: float  # a probability if `calibrated`, and else only good for ranking
    abstain: bool
    reason: str | None  # for abstaining
    calibrated: bool = field(repr=False)
    response: str = field(repr=False)
    response_ids: list[int] = field(repr=False)
    prompt_ids: list[int] = field(repr=False)
    answer_span: range = field(repr=False)  # in `prompt_ids + response_ids`
    tokens: list[str] = field(repr=False)  # of the span
    per_token: Array = field(repr=False)  # [tokens]: the trace, as a mean over heads
    per_head: Array = field(repr=False)  # [layers, heads]: the trace, as a mean over the span

    def shaded(self) -> str:
        """The span's tokens as HTML: the more diffuse the heads, the darker, within this answer."""
        if not self.tokens:
            return ""
        depths = (self.per_token - self.per_token.min()) / max(np.ptp(self.per_token), 0.05)
        marks = "".join(
            f'<span title="trace {value:.3f}" style="background:rgba(230,159,0,{0.7 * depth:.2f})">'
            f"{_escape(token)}</span>"
            for token, value, depth in zip(self.tokens, self.per_token, depths, strict=True)
        )
        return f'<code style="white-space:pre-wrap">{marks}</code>'

    def _repr_html_(self) -> str:
        kind = "probability" if self.calibrated else "no probability"
        verdict = f" · <b>abstains: {_escape(self.reason)}</b>" if self.reason else ""
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p>{_escape(self.question)}</p>'
            f"<p>{self.shaded()}</p><p>HeadEntropy {self.head_entropy:.3f} · confidence "
            f"{self.confidence:.3f} ({kind}){verdict}</p></div>"
        )


def _escape(text: str) -> str:
    return html.escape(text).replace("$", "<span>$</span>")  # a notebook would typeset $...$
