"""Draw every figure from the tables alone, as PDF and PNG."""

import argparse
import importlib
from pathlib import Path

KINDS = ("overview", "heads", "curves", "ablations")  # each is analysis/plot_<kind>.py


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--tables", type=Path, default=Path(), metavar="DIR", help="holds tables_*/ (default: here)"
    )
    add("--out", type=Path, default=Path("figures"), metavar="DIR", help="default: figures")
    add("--only", choices=KINDS, help="draw one kind")


def run(options: argparse.Namespace) -> int:
    import matplotlib

    from headentropy.analysis import export, style

    export.read_results(options.tables)  # says so if there are none
    with matplotlib.rc_context(style.STYLE):
        for kind in [options.only] if options.only else KINDS:
            script = importlib.import_module(f"headentropy.analysis.plot_{kind}")
            for name, figure in script.figures(options.tables):
                style.save(figure, options.out / name)
                print(f"{options.out / name}.pdf and .png")
    return 0
