"""A calibrated detector, and its file: JSON, with the model and the prompt that it holds for."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from headentropy.columns import Columns
from headentropy.disk import write_text
from headentropy.models.fused_probe import Fit
from headentropy.models.signals import inputs
from headentropy.ranking import Array
from headentropy.records import HeadEntropyError

FORMAT_VERSION = 1
MOST_BYTES = 10**8


@dataclass(frozen=True)
class Conditions:
    """What a detector's answers were made under."""

    weights: str
    system: str
    thinking: bool
    template: str
    label: str
    maths: bool
    max_new_tokens: int


@dataclass(frozen=True)
class Detector:
    """Gives the probability that an answer is right, from the named `signals`."""

    model: str
    conditions: Conditions
    threshold: float
    max_error: float
    level: float  # the chance that the guarantee holds
    report: dict[str, Any]
    signals: list[str]
    fit: Fit = field(repr=False)

    def probabilities(self, rows: Columns) -> Array:
        """0 for a row that lacks a signal."""
        x = inputs(rows, self.signals)
        if np.isnan(x).any(1).all():  # then the columns have no width either
            return np.zeros(len(x))
        return probability(self.fit.logits(x))

    def check(self, conditions: Conditions) -> None:
        for name, stored in asdict(self.conditions).items():
            if stored == (asked := getattr(conditions, name)):
                continue
            if name == "weights":
                raise HeadEntropyError(
                    f"the detector was fitted to another model, revision or adapter "
                    f"({self.model}): calibrate one for this model"
                )
            raise HeadEntropyError(
                f"the detector holds for another prompt: its {name} is {stored!r:.200}, and not "
                f"{asked!r:.200}. Leave that setting to the detector, or calibrate again"
            )

    def save(self, path: str | os.PathLike[str]) -> None:
        content = {"format_version": FORMAT_VERSION, **asdict(self)}
        write_text(Path(path), json.dumps(content, indent=1) + "\n")

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Detector":
        try:
            if Path(path).stat().st_size > MOST_BYTES:
                raise ValueError("it is far too large")
            return _parse(json.loads(Path(path).read_bytes()))
        except OSError as error:
            raise HeadEntropyError(f"cannot read the detector {path}: {error.strerror}") from None
        except (LookupError, TypeError, ValueError, RecursionError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            raise HeadEntropyError(f"{path} is no usable detector: {cause}") from None


def probability(logits: Array) -> Array:
    from scipy.special import expit

    return np.nan_to_num(expit(logits))


def _parse(content: Mapping[str, Any]) -> Detector:
    if (version := content["format_version"]) != FORMAT_VERSION:
        raise ValueError(
            f"it has format {version} and this release reads {FORMAT_VERSION}: upgrade"
        )
    values = {name: value for name, value in content.items() if name != "format_version"}
    fit = Fit(**values["fit"])
    values.update(conditions=Conditions(**values["conditions"]), fit=fit)
    detector = Detector(**values)
    if not np.isfinite([detector.threshold, *fit.logits(np.array([fit.mean]))]).all():
        raise ValueError("its numbers are not finite")
    return detector
