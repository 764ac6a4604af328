"""Scores from the probabilities of the generated tokens."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from headentropy.engine.taps import LogitTap
from headentropy.methods import Feature, token_score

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


METHODS = [
    token_score("sequence_logprob", "token_logprobs", np.sum),
    token_score("response_logprob", "token_logprobs", np.sum, whole=True),
    replace(
        token_score("token_probability", "token_logprobs", lambda x: np.exp(x).mean()),
        probability=True,
    ),
    token_score("token_entropy", "token_entropies", lambda entropies: -entropies.mean()),
]
