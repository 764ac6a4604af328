"""What the generating pass gives for free, by name. A stored detector relies on each definition."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from headentropy.columns import Columns
from headentropy.methods import Method, token_score
from headentropy.models import label_free
from headentropy.models.label_free import spread_out
from headentropy.ranking import Array
from headentropy.records import HeadEntropyError

LOGPROBS, ENTROPIES = "token_logprobs", "token_entropies"


def _tokens(name: str, column: str, reduce: Callable[[Array], Any], whole: bool = False) -> Method:
    method = token_score(name, column, reduce, whole)
    return replace(method, read=lambda rows: spread_out(method.read(rows)))


def _heads(column: str) -> Method:
    return Method(column, (column,), lambda rows: rows.matrix(column))


SCALARS = [
    label_free.METHOD,
    _tokens("sequence_logprob", LOGPROBS, np.sum),
    _tokens("least_logprob", LOGPROBS, np.min),
    _tokens("mean_logprob", LOGPROBS, np.mean),
    _tokens("largest_entropy", ENTROPIES, np.max),
    _tokens("first_entropy", ENTROPIES, lambda values: values[0]),
    _tokens("answer_length", LOGPROBS, len),
    _tokens("response_logprob", LOGPROBS, np.sum, whole=True),
    _tokens("response_entropy", ENTROPIES, np.mean, whole=True),
    _tokens("response_length", LOGPROBS, len, whole=True),
    Method("verbalized", (), lambda rows: np.nan_to_num(rows.array("certainty"), nan=50)),
]
HEADS = [_heads(column) for column in ("trace", "trace_text", "trace_first")]
_KNOWN = {signal.name: signal for signal in SCALARS + HEADS}


def columns(names: Sequence[str]) -> tuple[str, ...]:
    if unknown := set(names) - _KNOWN.keys():
        raise HeadEntropyError(f"this release knows no signal {min(unknown)!r}: upgrade")
    return tuple({column: 0 for name in names for column in _KNOWN[name].columns})


def inputs(rows: Columns, names: Sequence[str]) -> Array:
    """[n, D]: the signals side by side, with NaN where a row lacks one."""
    parts = [_KNOWN[name].read(rows) for name in names]
    return np.hstack([x if x.ndim == 2 else x[:, None] for x in parts], dtype=np.float32)
