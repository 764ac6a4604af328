"""What the generating pass gives for free, by name. A stored detector relies on each definition."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from headentropy.columns import Columns
from headentropy.methods import Method, token_score
from headentropy.models import label_free
from headentropy.models.label_free import ENTROPIES, LOGPROBS, spread_out
from headentropy.ranking import Array
from headentropy.records import HeadEntropyError


def _spread(method: Method) -> Method:
    return replace(method, read=lambda rows: spread_out(method.read(rows)))


def _heads(column: str) -> Method:
    return Method(column, (column,), lambda rows: rows.matrix(column))


_IN_NATS_OR_TOKENS = [
    *label_free.OF_THE_ANSWER,
    token_score("least_logprob", LOGPROBS, np.min),
    token_score("mean_logprob", LOGPROBS, np.mean),
    token_score("answer_length", LOGPROBS, len),
    label_free.OF_THE_RESPONSE,
    token_score("response_entropy", ENTROPIES, np.mean, whole=True),
    token_score("response_length", LOGPROBS, len, whole=True),
]
TOKENS = [
    *map(_spread, _IN_NATS_OR_TOKENS),
    Method("verbalized", (), label_free.certainty),
]
HEADS = [_heads(column) for column in ("trace", "trace_text", "trace_first")]
HEADLESS = Method(
    "token_confidence", (LOGPROBS, ENTROPIES), partial(label_free.confidence, heads=False)
)
_KNOWN = {signal.name: signal for signal in [label_free.METHOD, HEADLESS, *TOKENS, *HEADS]}


def columns(names: Sequence[str]) -> tuple[str, ...]:
    if unknown := set(names) - _KNOWN.keys():
        raise HeadEntropyError(f"this release knows no signal {min(unknown)!r}: upgrade")
    return tuple({column: 0 for name in names for column in _KNOWN[name].columns})


def inputs(rows: Columns, names: Sequence[str]) -> Array:
    """[n, D]: the signals side by side, with NaN where a row lacks one."""
    parts = [_KNOWN[name].read(rows) for name in names]
    return np.hstack([x if x.ndim == 2 else x[:, None] for x in parts], dtype=np.float32)
