"""The settings of a generation job. Each field is a flag of `generate.py`."""

import re
from dataclasses import dataclass, field
from typing import Any

from headentropy.records import HeadEntropyError

TRAINING_ROWS = 10_000  # the paper's


def _flag(default: Any, text: str, **argument: Any) -> Any:
    return field(default=default, metadata={"help": text, **argument})


@dataclass(frozen=True)
class Job:
    dataset: str = _flag("", "tqa, hqa, indqa, mathqa or feverqa", required=True)
    split: str | None = _flag(None, "default: both", choices=("train", "validation"))
    data: str | None = _flag(
        None,
        "read DIR/<split>.jsonl or .parquet, not the Hub; 'bundled' is the package's own",
        metavar="DIR",
    )
    limit: int | None = _flag(
        None,
        f"the first N of each shuffled split (default: {TRAINING_ROWS} to train, all to validate)",
        type=int,
        metavar="N",
    )
    name: str | None = _flag(None, "replaces the model's name in paths")
    revision: str | None = _flag(None, "the model's branch, tag or commit on the Hub")
    features: str = _flag("default", "none, trace, default, or a list with commas", metavar="LIST")
    max_new_tokens: int | None = _flag(None, "default: 768, MATH 1024", type=int, metavar="N")
    no_thinking: bool = _flag(False, "turn thinking off", action="store_true")
    temperature: float = _flag(0.0, "sample at this temperature (default: greedy)", type=float)
    seed: int = _flag(0, "of the sampling", type=int)
    dtype: str | None = _flag(
        None,
        "default: bfloat16 where the hardware computes in it, else float32",
        choices=("bfloat16", "float16", "float32"),
    )
    device: str | None = _flag(None, "default: the accelerator, if torch has one")
    memory: float | None = _flag(
        None, "for the cache (default: a share of what is free)", type=float, metavar="GB"
    )

    def __post_init__(self) -> None:
        for name in ("limit", "max_new_tokens", "memory"):
            if (value := getattr(self, name)) is not None and not 0 < value < float("inf"):
                raise HeadEntropyError(f"--{name.replace('_', '-')} must be above 0, not {value}")
        if not 0 <= self.temperature < float("inf"):
            raise HeadEntropyError(f"--temperature must be 0 or more, not {self.temperature}")
        if self.name is not None and not re.fullmatch(r"\w[^/]*", self.name):
            raise HeadEntropyError(
                f"--name must start with a letter or digit and hold no /, unlike {self.name!r}"
            )
