"""Scores from the probabilities of the generated tokens."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from headentropy.engine.taps import LogitTap
from headentropy.methods import Feature, Method
from headentropy.store import Run

if TYPE_CHECKING:
    from torch import Tensor


def entropy(logprobs: Tensor) -> Tensor:
    # Clamping keeps a token that the model rules out from giving 0 * inf, and `exp` off denormals.
    clamped = logprobs.clamp_min(-60)
    return -clamped.exp().mul_(clamped).sum(-1)


LOGPROB = LogitTap(lambda logprobs, tokens: logprobs.gather(1, tokens[:, None])[:, 0])
ENTROPY = LogitTap(lambda logprobs, _: entropy(logprobs))

FEATURES = [
    Feature(
        "tokens",
        (LOGPROB, ENTROPY),
        {
            "token_logprobs": lambda capture, spans: capture.predicting(LOGPROB, spans.response),
            "token_entropies": lambda capture, spans: capture.predicting(ENTROPY, spans.response),
        },
    )
]


def _method(
    name: str, column: str, reduce: Callable[[NDArray[Any]], Any], whole: bool = False
) -> Method:
    """Reduce a value a token over the answer text, or over the `whole` response."""

    def read(run: Run) -> NDArray[Any]:
        base = run.lengths("prompt_ids")
        bounds = zip(run.array("text_start") - base, run.array("text_end") - base, strict=True)
        rows = (
            () if values is None else values if whole else values[start:stop]
            for values, (start, stop) in zip(run.array(column), bounds, strict=True)
        )
        return np.array([reduce(np.asarray(x, float)) if len(x) else np.nan for x in rows])

    return Method(name, (column,), read)


METHODS = [
    _method("sequence_logprob", "token_logprobs", np.sum),
    _method("response_logprob", "token_logprobs", np.sum, whole=True),
    replace(
        _method("token_probability", "token_logprobs", lambda x: np.exp(x).mean()), probability=True
    ),
    _method("token_entropy", "token_entropies", lambda entropies: -entropies.mean()),
]
