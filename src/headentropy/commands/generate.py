"""Answer a dataset's questions, and store the answers with their features under runs/."""

import argparse
import ctypes
import dataclasses
import gc
import logging
import platform

from headentropy.job import Job
from headentropy.model_names import PAPER, short_name
from headentropy.records import HeadEntropyError

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models = "keys, Hub ids or folders (default: the paper's five)"
    parser.add_argument("models", nargs="*", metavar="MODEL", help=models)
    parser.add_argument("--model", action="append", default=[], help="the same, as a flag")
    for field in dataclasses.fields(Job):
        flag = "--" + field.name.replace("_", "-")
        parser.add_argument(flag, default=field.default, **field.metadata)


def keep_freed_memory() -> None:
    """glibc returns each large tensor to the system, and the next pays a page fault every 4 kB.

    The setting holds for the whole process, so the command makes it and the library does not.
    """
    if platform.libc_ver()[0] == "glibc":
        libc, trim_threshold, mmap_threshold = ctypes.CDLL(None), -1, -3
        libc.malloc_trim(0)  # what an earlier model held counts as free again
        libc.mallopt(trim_threshold, -1)
        libc.mallopt(mmap_threshold, 1 << 30)


def run(options: argparse.Namespace) -> int:
    job = Job(**{field.name: getattr(options, field.name) for field in dataclasses.fields(Job)})
    models = [*options.models, *options.model] or list(PAPER)
    if job.name and len(models) > 1:
        raise HeadEntropyError("--name needs exactly one model")

    from headentropy.catalogue import select_features
    from headentropy.tasks import get_task
    from headentropy.tasks.loading import load_questions
    from headentropy.tasks.task import SPLITS

    select_features(job.features)
    splits = [job.split] if job.split else SPLITS
    questions = {split: load_questions(get_task(job.dataset), split, job.data) for split in splits}

    from headentropy.generate import Generator

    failed = []
    for model in models:
        keep_freed_memory()
        try:
            generator = Generator(job, model)
            for split in splits:
                generator.fill(split, questions[split])
        except HeadEntropyError as error:
            log.error("error: %s", error)
            failed.append(short_name(model))
        generator = None  # type: ignore[assignment]  # the next model needs the memory
        gc.collect()
    if failed and len(models) > 1:
        log.error("%d of %d models did not run: %s", len(failed), len(models), ", ".join(failed))
    return 1 if failed else 0
