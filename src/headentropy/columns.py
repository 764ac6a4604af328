"""Answers with their features as typed columns, which is all that a method sees of them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

_TEXT, _TEXTS, _IDS = pa.string(), pa.list_(pa.string()), pa.list_(pa.int32())
COLUMNS = {
    "id": _TEXT,
    "index": pa.int32(),
    "question": _TEXT,
    "options": _TEXTS,
    "references": _TEXTS,
    "response": _TEXT,
    "answer": _TEXT,
    "correct": pa.bool_(),
    "finished": pa.bool_(),
    "stopped": pa.bool_(),
    "parsed": pa.bool_(),
    "certainty": pa.float32(),
    "problem": _TEXT,
    "prompt_ids": _IDS,
    "response_ids": _IDS,
    **{
        f"{s}_{end}": pa.int32() for s in ("question", "answer", "text") for end in ("start", "end")
    },
}
FEATURE = pa.list_(pa.float32())  # the type of every other column


class Columns(ABC):
    manifest: dict[str, Any]  # at least `layers`, and whether the model has a `chat` template

    @abstractmethod
    def arrow(self, name: str) -> pa.Array: ...

    def column(self, name: str) -> list[Any]:
        return list(self.arrow(name).to_pylist())

    def array(self, name: str) -> NDArray[Any]:
        return np.asarray(self.arrow(name).to_numpy(zero_copy_only=False))

    def lengths(self, name: str) -> NDArray[Any]:
        return np.asarray(self.arrow(name).value_lengths().to_numpy())

    def matrix(self, name: str) -> NDArray[np.float32]:
        """[n, D] from a feature column, with NaN for a null."""
        lists = self.arrow(name)
        present = lists.is_valid().to_numpy(zero_copy_only=False)
        values = lists.flatten().to_numpy()
        matrix = np.full(
            (len(lists), len(values) // max(present.sum(), 1) or 1), np.nan, np.float32
        )
        matrix[present] = values.reshape(-1, matrix.shape[1])
        return matrix


class Rows(Columns):
    """Rows in memory. A column is converted when it is asked for."""

    def __init__(self, rows: Sequence[Mapping[str, Any]], **manifest: Any) -> None:
        self.rows, self.manifest = rows, manifest

    def arrow(self, name: str) -> pa.Array:
        return pa.array([row[name] for row in self.rows], COLUMNS.get(name, FEATURE))


class Joined(Columns):
    """The rows of several, one after the other."""

    def __init__(self, parts: Sequence[Columns]) -> None:
        self.parts, self.manifest = parts, parts[0].manifest

    def arrow(self, name: str) -> pa.Array:
        return pa.concat_arrays([part.arrow(name) for part in self.parts])
