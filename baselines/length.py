"""Controls. Long answers tend to be wrong, and a method should know more than that."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from headentropy.columns import Columns
from headentropy.methods import Method


def response_length(run: Columns) -> NDArray[Any]:
    """In tokens, without the stop token."""
    return np.asarray(run.lengths("response_ids") - run.array("stopped"))


def _shorter(lengths: NDArray[Any]) -> NDArray[Any]:
    return np.where(lengths > 0, -lengths, np.nan)  # no answer is not the shortest answer


METHODS = [
    Method(
        "answer_length", (), lambda run: _shorter(run.array("text_end") - run.array("text_start"))
    ),
    Method("response_length", (), lambda run: _shorter(response_length(run))),
]
