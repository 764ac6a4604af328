"""Score the stored runs with every method, and write the tables."""

import argparse
import logging
from pathlib import Path

from headentropy.model_names import KEYS, short_name
from headentropy.records import HeadEntropyError
lazy from headentropy import store
lazy from headentropy.analysis.evaluation import evaluate
lazy from headentropy.analysis.samples import Options, Study
lazy from headentropy.analysis.summary import summarise
lazy from headentropy.tasks import all_tasks, get_task

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("dataset", nargs="?", help="its probes are tested on all datasets (default: each in turn)")
    add("models", nargs="*", metavar="MODEL", help="as given to generate, or its --name")
    add("--list", action="store_true", help="show the keys, and the runs that are here")
    add("--labels", choices=("exact", "f1", "free_form"), help="grade the stored responses again")
    add("--C", type=float, help="of every logistic probe (default: cross-validated; the paper: 1)")
    add("--draws", type=int, default=1000, help="of the bootstrap (default: 1000)")
    add("--partial", action="store_true", help="also evaluate runs that are incomplete")
    add("--no-ablations", action="store_true", help="skip the ablations, which take longest")
    add(
        "--out", type=Path, default=Path(), metavar="DIR", help="where tables_*/ go (default: here)"
    )


def run(options: argparse.Namespace) -> int:
    if options.list:
        print(listing())
        return 0
    if options.C is not None and not 0 < options.C < float("inf"):
        raise HeadEntropyError(f"--C must be above 0, not {options.C}")
    if not 1 <= options.draws <= 10_000:
        raise HeadEntropyError(f"--draws must be from 1 to 10000, not {options.draws}")
    dataset = options.dataset or "*"
    if options.dataset and dataset not in {run.dataset for run in store.find_runs()}:
        get_task(dataset)  # names the choices
    cells = list(dict.fromkeys((run.dataset, run.model) for run in store.find_runs(dataset)))
    if options.models:  # a --name may be spelt like a key
        cells = [(dataset, m if (dataset, m) in cells else short_name(m)) for m in options.models]
    if not cells:
        raise HeadEntropyError(
            f"no runs in {(store.RUNS / dataset).resolve()}: generate some first"
        )

    chosen = Options(
        options.labels, options.C, options.draws, options.partial, not options.no_ablations
    )
    failed = 0
    for cell in cells:
        try:
            print(evaluate(Study(*cell, chosen), options.out), end="\n\n", flush=True)
        except HeadEntropyError as error:
            log.error("error: %s", error)
            failed += 1
    if failed < len(cells):
        print(f"Beside the paper's figures: {summarise(options.out, options.labels or 'exact')}/")
    return 1 if failed else 0


def listing() -> str:
    lines = ["Datasets", *(f"  {key:9}{t.title} ({t.hub})" for key, t in all_tasks().items())]
    lines += ["Models (or any Hub id or folder)", *(f"  {key:9}{id_}" for key, id_ in KEYS.items())]
    lines.append(f"Runs in {store.RUNS.resolve()}")
    runs = store.find_runs()
    width = max((len(run.model) for run in runs), default=0)
    for run in runs:
        try:
            rows, wanted = len(run), run.manifest["rows"]
            state = f"{rows} of {wanted} rows, {'complete' if rows >= wanted else 'incomplete'}"
        except HeadEntropyError as error:
            state = str(error)
        lines.append(f"  {run.dataset:9}{run.model:{width}}  {run.split:12}{state}")
    return "\n".join(lines if runs else [*lines, "  none yet"])
