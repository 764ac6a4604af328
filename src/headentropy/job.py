"""The settings of a job. Each field is a flag of the commands that take its class."""

import argparse
import re
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self

from headentropy.records import ROLES, HeadEntropyError

TRAINING_ROWS = 10_000  # the paper's
MOST_NEW_TOKENS = 1_000_000
DTYPES = ("bfloat16", "float16", "float32")


def _flag(default: Any, text: str, **argument: Any) -> Any:
    return field(default=default, metadata={"help": text, **argument})


def _column(holds: str) -> Any:
    return _flag(None, f"the column of your file that holds {holds}", metavar="NAME")


@dataclass(frozen=True, kw_only=True)
class Setup:
    """How a model runs, and how a user's file is read."""

    revision: str | None = _flag(None, "the model's branch, tag or commit on the Hub")
    system: str | None = _flag(None, "your own system prompt", metavar="TEXT")
    max_new_tokens: int | None = _flag(None, "default: 768, MATH 1024", type=int, metavar="N")
    no_thinking: bool = _flag(False, "turn thinking off", action="store_true")
    dtype: str | None = _flag(
        None, "default: bfloat16 where the hardware computes in it, else float32", choices=DTYPES
    )
    device: str | None = _flag(None, "default: the accelerator, if torch has one")
    memory: float | None = _flag(
        None, "for the cache (default: a share of what is free)", type=float, metavar="GB"
    )
    question_column: str | None = _column("the questions")
    context_column: str | None = _column("text to show before the question")
    answer_column: str | None = _column("answers to score, in place of the model's own")
    references_column: str | None = _column("the right answer, or a JSON list of them")
    correct_column: str | None = _column("whether each answer is right")
    sheet: str | None = _flag(None, "of an xlsx file that has questions in several", metavar="NAME")

    def __post_init__(self) -> None:
        self._positive("max_new_tokens", "memory")
        if (self.max_new_tokens or 0) > MOST_NEW_TOKENS:
            raise HeadEntropyError(f"--max-new-tokens must be at most {MOST_NEW_TOKENS}")
        if self.dtype not in (None, *DTYPES):
            raise HeadEntropyError(f"--dtype must be one of {', '.join(DTYPES)}, not {self.dtype}")

    @property
    def columns(self) -> dict[str, str | None]:
        return {role: getattr(self, f"{role}_column") for role in ROLES}

    @property
    def memory_bytes(self) -> int | None:
        return int(self.memory * 1e9) if self.memory else None

    @classmethod
    def add_arguments(cls, parser: argparse.ArgumentParser) -> None:
        for flag in sorted(fields(cls), key=lambda flag: hasattr(Setup, flag.name)):
            name = "--" + flag.name.replace("_", "-")
            parser.add_argument(name, default=flag.default, **flag.metadata)

    @classmethod
    def parsed(cls, options: argparse.Namespace) -> Self:
        return cls(**{flag.name: getattr(options, flag.name) for flag in fields(cls)})

    def _positive(self, *names: str) -> None:
        for name in names:
            if (value := getattr(self, name)) is not None and not 0 < value < float("inf"):
                raise HeadEntropyError(f"--{name.replace('_', '-')} must be above 0, not {value}")


@dataclass(frozen=True, kw_only=True)
class Job(Setup):
    """What `generate.py` answers, and where it stores it."""

    dataset: str | None = _flag(None, "tqa, hqa, indqa, mathqa, feverqa, or a name for your file")
    split: str | None = _flag(None, "default: both", choices=("train", "validation"))
    data: str | None = _flag(
        None,
        "a folder with <split>.jsonl or .parquet, in place of the Hub; 'bundled' for the "
        "package's own; or your own file of questions",
        metavar="PATH",
    )
    limit: int | None = _flag(
        None,
        f"the first N of each shuffled split (default: {TRAINING_ROWS} to train, all to validate)",
        type=int,
        metavar="N",
    )
    name: str | None = _flag(None, "replaces the model's name in paths")
    features: str = _flag("default", "none, trace, default, or a list with commas", metavar="LIST")
    temperature: float = _flag(0.0, "sample at this temperature (default: greedy)", type=float)
    seed: int = _flag(0, "of the sampling", type=int)
    shard: str | None = _flag(
        None, "answer a share (default: as a Slurm array or torchrun has it)", metavar="I/N"
    )
    backend: str = _flag("local", "what generates the answers", choices=("local", "vllm"))
    server: str | None = _flag(None, "of vLLM, such as http://127.0.0.1:8000", metavar="URL")
    timeout: float = _flag(600.0, "for an answer of the server", type=float, metavar="SECONDS")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._positive("limit", "timeout")
        if not 0 <= self.temperature < float("inf"):
            raise HeadEntropyError(f"--temperature must be 0 or more, not {self.temperature}")
        if self.name is not None and not re.fullmatch(r"\w[^/]*", self.name):
            raise HeadEntropyError(
                f"--name must start with a letter or digit and hold no /, unlike {self.name!r}"
            )
        if (self.backend == "vllm") != bool(self.server):
            raise HeadEntropyError("--backend vllm and --server URL go together")
        if not self.file and not self.dataset:
            missing = f"; there is no file {self.data}" if self.data else ""
            raise HeadEntropyError(f"give --dataset, or your own file as --data{missing}")
        if not self.file and (self.sheet or any(self.columns.values())):
            raise HeadEntropyError("--sheet and the --*-column flags need your own file as --data")

    @property
    def file(self) -> Path | None:
        """The user's own, if `data` is one."""
        return Path(self.data) if self.data and Path(self.data).is_file() else None
