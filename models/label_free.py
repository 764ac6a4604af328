"""`confidence`: a score for one answer that needs no labels. It ranks, and is no probability."""

import numpy as np

from headentropy.columns import Columns
from headentropy.features import HEAD_ENTROPY
from headentropy.methods import Method, token_score
from headentropy.ranking import Array

LOGPROBS, ENTROPIES = "token_logprobs", "token_entropies"
OF_THE_ANSWER = [
    token_score("sequence_logprob", LOGPROBS, np.sum),
    token_score("largest_entropy", ENTROPIES, np.max),
    token_score("first_entropy", ENTROPIES, lambda values: values[0]),
]
OF_THE_RESPONSE = token_score("response_logprob", LOGPROBS, np.sum, whole=True)
THOUGHT = 8  # tokens before the answer span; an empty thinking block has fewer
USUAL_NATS, USUAL_TRACE = 150, 0.6  # they only bring both kinds of answer near 0


def spread_out(nats: Array) -> Array:
    """Higher for a size near 0. Sure answers differ by factors there, and not by amounts."""
    return -np.log(1e-3 + np.abs(nats))


def certainty(rows: Columns) -> Array:
    """What the model states, from -0.5 to 0.5, and 0 if it states nothing."""
    return np.nan_to_num(rows.array("certainty") / 100 - 0.5)


def confidence(rows: Columns, heads: bool = True) -> Array:
    """After thinking, an answer only copies the conclusion, so its own tokens say little."""
    sharpness = HEAD_ENTROPY.read(rows) + USUAL_TRACE if heads else 0
    direct = np.mean([spread_out(score.read(rows)) for score in OF_THE_ANSWER], 0) + 3 * sharpness
    thought = spread_out(OF_THE_RESPONSE.read(rows) / USUAL_NATS) + 25 * sharpness
    thinking = rows.array("answer_start") - rows.lengths("prompt_ids") >= THOUGHT
    return np.where(thinking & ~np.isnan(direct), thought, direct) + 0.75 * certainty(rows)


METHOD = Method("confidence", ("trace", LOGPROBS, ENTROPIES), confidence)
METHODS = [METHOD]
