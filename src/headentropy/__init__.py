"""Predict whether a language model's answer is correct from the spread of its attention heads."""

import importlib
from typing import TYPE_CHECKING, Any

from headentropy.records import HeadEntropyError

if TYPE_CHECKING:
    from headentropy.models.detector import Detector
    from headentropy.result import Result
    from headentropy.scorer import Scorer

__all__ = ["Detector", "HeadEntropyError", "Result", "Scorer"]
_HOMES = {"Detector": "models.detector", "Result": "result", "Scorer": "scorer"}


def __getattr__(name: str) -> Any:
    """On first use, so that commands without a model start without torch."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
