"""What a method declares: what to store while generating, and how to score it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import Tensor

    from headentropy.chat import Chat
    from headentropy.columns import Columns
    from headentropy.engine.core import Engine
    from headentropy.engine.taps import Capture, Tap
    from headentropy.records import Question, Spans
    from headentropy.tasks.task import Task

Pool = Callable[["Capture", "Spans"], "Tensor | None"]


@dataclass(frozen=True)
class Feature:
    """Columns of a run, pooled from tapped rows. `--features` takes the `name`.

    Each column is a function of a finished response that gives float32 values, or None for null.
    """

    name: str
    taps: tuple[Tap, ...]
    columns: Mapping[str, Pool]
    reach: Literal["response", "question", "prompt"] = "response"  # the first rows that it needs
    default: bool = True


@dataclass(frozen=True)
class Exchange:
    """A stored question with its response."""

    question: Question
    prompt_ids: list[int]
    response_ids: list[int]
    answer: str
    spans: Spans


@dataclass(frozen=True)
class Bench:
    """What a run was generated with."""

    engine: Engine
    chat: Chat
    task: Task
    max_new_tokens: int


@dataclass(frozen=True)
class Extra:
    """A column that costs passes of its own, added when `--features` asks for its `name`.

    `compute` gives a value for each exchange, in their order, or None for null.
    """

    name: str
    compute: Callable[[Bench, Sequence[Exchange]], Sequence[float | None]]
    default: ClassVar[bool] = False


@dataclass(frozen=True)
class Method:
    """A row of the tables, for every run that has the `columns`.

    Without a `detector`, `read` gives the scores [n], higher for "more likely correct". With one,
    it gives the vectors [n, D] on which `detector(C)`, a `Probe`, is trained.
    A missing value is NaN.
    """

    name: str
    columns: tuple[str, ...]
    read: Callable[[Columns], NDArray[Any]]
    detector: Callable[[float | None], Any] | None = None
    probability: bool = False  # the scores are probabilities, as a detector's always are


def span_mean(capture: Capture, tap: Tap, span: range) -> Tensor | None:
    return capture.rows(tap, span).float().mean(0) if span else None


def mean_score(name: str, column: str, sign: int = 1, probability: bool = False) -> Method:
    """The training-free score that is the mean of a column's values."""

    def read(run: Columns) -> NDArray[Any]:
        return sign * run.matrix(column).mean(1, dtype=float)

    return Method(name, (column,), read, probability=probability)


def token_score(
    name: str, column: str, reduce: Callable[[NDArray[Any]], Any], whole: bool = False
) -> Method:
    """Reduce a value a token over the answer text, or over the `whole` response."""

    def read(run: Columns) -> NDArray[Any]:
        base = run.lengths("prompt_ids")
        bounds = zip(run.array("text_start") - base, run.array("text_end") - base, strict=True)
        rows = (
            () if values is None else values if whole else values[start:stop]
            for values, (start, stop) in zip(run.array(column), bounds, strict=True)
        )
        return np.array([reduce(np.asarray(x, float)) if len(x) else np.nan for x in rows])

    return Method(name, (column,), read)


def probe(name: str, column: str, detector: Callable[[float | None], Any]) -> Method:
    return Method(name, (column,), lambda run: run.matrix(column), detector)
