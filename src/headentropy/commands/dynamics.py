"""Follow the trace of TriviaQA's gold answers through the checkpoints of a training run."""

import argparse
from pathlib import Path

from headentropy.commands.shared import keep_freed_memory
from headentropy.job import DTYPES
from headentropy.model_names import CHECKPOINTS
from headentropy.records import HeadEntropyError
lazy from headentropy.analysis import dynamics, export
lazy from headentropy.tasks.loading import load_questions
lazy from headentropy.tasks.task import SPLITS
lazy from headentropy.tasks.triviaqa import TASK


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "checkpoints",
        nargs="*",
        metavar="CHECKPOINT",
        help="folders or ID@REVISION, the earliest first (default: the paper's five of OLMo-2)",
    )
    add("--data", metavar="DIR", help="as for generate (default: the Hub)")
    add("--split", choices=("train", "validation", "both"), default="validation")
    add("--limit", type=int, default=1000, metavar="N", help="questions a split (default: 1000)")
    add("--gradients", type=int, default=100, metavar="N", help="questions (default: 100)")
    add("--dtype", choices=DTYPES, help="as for generate")
    add("--device", help="as for generate")
    add("--out", type=Path, default=Path(), metavar="DIR", help="gets tables_dynamics/")


def run(options: argparse.Namespace) -> int:
    if options.limit < 1 or options.gradients < 0:
        raise HeadEntropyError("--limit must be above 0, and --gradients 0 or more")

    splits = {
        split: load_questions(TASK, split, options.data)[: options.limit]
        for split in (SPLITS if options.split == "both" else [options.split])
    }

    keep_freed_memory()
    checkpoints = options.checkpoints or CHECKPOINTS
    table = dynamics.follow(
        checkpoints, splits, options.gradients, options.out, options.device, options.dtype
    )
    means = table[table.step == "mean"].drop(columns=["step", "before", "after"])
    print(means.to_string(index=False, float_format="{:+.4f}".format))
    print(f"\nAll tables: {options.out / export.DYNAMICS}/")
    return 0
