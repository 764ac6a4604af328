"""Draw every figure from the tables alone, as PDF and PNG."""

import argparse
import importlib
from pathlib import Path

lazy import matplotlib

from headentropy.records import HeadEntropyError
lazy from headentropy.analysis import export, style

KINDS = ("overview", "heads", "curves", "ablations", "dynamics")  # analysis/plot_<kind>.py


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--tables", type=Path, default=Path(), metavar="DIR", help="holds tables_*/ (default: here)"
    )
    add("--out", type=Path, default=Path("figures"), metavar="DIR", help="default: figures")
    add("--only", choices=KINDS, help="draw one kind")


def run(options: argparse.Namespace) -> int:
    kinds = [options.only] if options.only else list(KINDS)
    if not any(export.table_folders(options.tables)):
        if "dynamics" not in kinds or not (options.tables / export.DYNAMICS).is_dir():
            raise HeadEntropyError(f"no tables in {options.tables.resolve()}: run ./eval.sh first")
        kinds = ["dynamics"]
    with matplotlib.rc_context(style.STYLE):
        for kind in kinds:
            script = importlib.import_module(f"headentropy.analysis.plot_{kind}")
            for name, figure in script.figures(options.tables):
                style.save(figure, options.out / name)
                print(f"{options.out / name}.pdf and .png")
    return 0
