"""`confidence`: a score for one answer that needs no labels. It ranks, and is no probability."""

import numpy as np

from headentropy.columns import Columns
from headentropy.methods import Method, token_score
from headentropy.ranking import Array

LOGPROB = token_score("", "token_logprobs", np.sum)
ENTROPY = token_score("", "token_entropies", np.max)


def spread_out(nats: Array) -> Array:
    """Higher for a size near 0. Sure answers differ by factors there, and not by amounts."""
    return -np.log(1e-3 + np.abs(nats))


def confidence(rows: Columns) -> Array:
    return (spread_out(LOGPROB.read(rows)) + spread_out(ENTROPY.read(rows))) / 2


METHOD = Method("confidence", ("token_logprobs", "token_entropies"), confidence)
METHODS = [METHOD]
