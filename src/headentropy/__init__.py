"""Predict whether a language model's answer is correct from the spread of its attention heads."""

# Loaded on first use, so that commands without a model start without torch.
__lazy_modules__ = ["headentropy.models.detector", "headentropy.result", "headentropy.scorer"]

from headentropy.models.detector import Detector
from headentropy.records import HeadEntropyError
from headentropy.result import Result
from headentropy.scorer import Scorer

__all__ = ["Detector", "HeadEntropyError", "Result", "Scorer"]
