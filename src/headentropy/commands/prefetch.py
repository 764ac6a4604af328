"""Download models and datasets, so that everything else runs with HF_HUB_OFFLINE=1."""

import argparse
import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path

lazy from huggingface_hub import is_offline_mode

from headentropy.model_names import PAPER, resolve
from headentropy.records import HeadEntropyError
lazy from headentropy.baselines.semantic_entropy import JUDGE
lazy from headentropy.offline import fetch_model
lazy from headentropy.tasks import all_tasks, get_task
lazy from headentropy.tasks.loading import prefetch

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "models", nargs="*", metavar="MODEL", help="keys, Hub ids, none (default: the paper's five)"
    )
    add("--datasets", default="all", metavar="LIST", help="all (the default), none, or keys")
    add("--revision", help="the models' branch, tag or commit")
    add("--judge", action="store_true", help="also the entailment model of semantic entropy")


def run(options: argparse.Namespace) -> int:
    if is_offline_mode():
        raise HeadEntropyError("nothing can be downloaded while HF_HUB_OFFLINE is set")
    keys = all_tasks() if options.datasets == "all" else options.datasets.split(",")
    wanted: dict[str, Callable[[], None]] = {
        key: partial(prefetch, get_task(key.strip())) for key in keys if key != "none"
    }
    for source in map(resolve, options.models or PAPER):
        if source != "none" and not Path(source).is_dir():
            wanted[source] = partial(fetch_model, source, options.revision)
    if options.judge:
        wanted[JUDGE] = partial(fetch_model, JUDGE)
    failed = 0
    for name, fetch in wanted.items():
        try:
            fetch()
            log.info("%s is ready", name)
        except HeadEntropyError as error:
            log.error("error: %s", error)
            failed += 1
    return 1 if failed else 0
