"""The two things that a method declares: what to store while generating, and how to score it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import Tensor

    from headentropy.engine.taps import Capture, Tap
    from headentropy.records import Spans
    from headentropy.store import Run


@dataclass(frozen=True)
class Feature:
    """Columns of a run, pooled from tapped rows. `--features` takes the `name`.

    Each column is a function of a finished response that gives float32 values, or None for null.
    """

    name: str
    taps: tuple[Tap, ...]
    columns: Mapping[str, Callable[[Capture, Spans], Tensor | None]]


@dataclass(frozen=True)
class Method:
    """A row of the tables, for every run that has the `columns`.

    Without a `detector`, `read` gives the scores [n], higher for "more likely correct". With one,
    it gives the vectors [n, D] on which `detector(C)`, a scikit-learn classifier, is trained.
    A missing value is NaN.
    """

    name: str
    columns: tuple[str, ...]
    read: Callable[[Run], NDArray[Any]]
    detector: Callable[[float | None], Any] | None = None


def span_mean(capture: Capture, tap: Tap, span: range) -> Tensor | None:
    return capture.rows(tap, span).float().mean(0) if span else None


def mean_score(name: str, column: str, sign: int = 1) -> Method:
    """The training-free score that is the mean of a column's values."""
    return Method(name, (column,), lambda run: sign * run.matrix(column).mean(1, dtype=float))


def probe(name: str, column: str, detector: Callable[[float | None], Any]) -> Method:
    return Method(name, (column,), lambda run: run.matrix(column), detector)
