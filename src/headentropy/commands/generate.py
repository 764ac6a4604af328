"""Answer a dataset's questions, and store the answers with their features under runs/."""

import argparse
import gc
import logging
import os

from headentropy.commands.shared import keep_freed_memory
from headentropy.job import Job
from headentropy.model_names import PAPER, short_name
from headentropy.records import HeadEntropyError
from headentropy.shards import find_shard
lazy from headentropy.catalogue import select_features
lazy from headentropy.generate import Generator
lazy from headentropy.tasks.own import job_questions

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models = "keys, Hub ids or folders (default: the paper's five)"
    parser.add_argument("models", nargs="*", metavar="MODEL", help=models)
    parser.add_argument("--model", action="append", default=[], help="the same, as a flag")
    Job.add_arguments(parser)


def run(options: argparse.Namespace) -> int:
    job = Job.parsed(options)
    find_shard(job.shard, os.environ)  # a bad one is refused before any work
    models = [*options.models, *options.model] or list(PAPER)
    if job.name and len(models) > 1:
        raise HeadEntropyError("--name needs exactly one model")

    select_features(job.features)
    questions = job_questions(job)

    failed = []
    for model in models:
        keep_freed_memory()
        try:
            generator = Generator(job, model)
            for split, own in questions.items():
                generator.fill(split, own)
        except HeadEntropyError as error:
            log.error("error: %s", error)
            failed.append(short_name(model))
        generator = None  # type: ignore[assignment]  # the next model needs the memory
        gc.collect()
    if failed and len(models) > 1:
        log.error("%d of %d models did not run: %s", len(failed), len(models), ", ".join(failed))
    return 1 if failed else 0
