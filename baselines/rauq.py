"""RAUQ (Vazhentsev et al., 2025): token confidence, carried forward by one head a layer."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from headentropy.baselines.llm_check import DIAGONAL
from headentropy.baselines.output_distribution import LOGPROB
from headentropy.engine.taps import Capture
from headentropy.methods import Feature, Method
from headentropy.records import Spans

if TYPE_CHECKING:
    from torch import Tensor

ALPHAS = np.array([[0.5], [0.2]])  # for a model with a chat template, and for one without


def uncertainty(capture: Capture, spans: Spans) -> Tensor | None:
    """A value for each alpha. The stop token counts as a token, as it does in lm-polygraph."""
    if not spans.response:
        return None
    tokens = range(spans.response.start, spans.response.start + len(capture.response))
    logprobs = capture.predicting(LOGPROB, tokens)
    attention = capture.predicting(DIAGONAL, tokens[1:]).cpu().numpy()  # [n - 1, L, H]
    layers = attention.shape[1]
    attention = attention[:, layers // 3 : math.ceil(2 * layers / 3) + 1]
    heads = attention.sum(0).argmax(-1)
    carried = attention[:, np.arange(len(heads)), heads]
    probabilities = logprobs.cpu().double().exp().numpy()
    confidence = np.full((len(tokens), len(ALPHAS), len(heads)), probabilities[0])
    for i, (probability, weight) in enumerate(zip(probabilities[1:], carried, strict=True)):
        confidence[i + 1] = ALPHAS * probability + (1 - ALPHAS) * weight * confidence[i]
    return logprobs.new_tensor((1 - np.log(confidence).mean(0)).max(-1))


FEATURES = [Feature("rauq", (DIAGONAL, LOGPROB), {"rauq": uncertainty})]
METHODS = [
    Method("rauq", ("rauq",), lambda run: -run.matrix("rauq")[:, 0 if run.manifest["chat"] else -1])
]
