"""The one look of all figures, and where they are saved."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from headentropy.analysis import export
from headentropy.disk import write_atomically

Figures = Iterator[tuple[str, Figure]]  # each with its path below figures/, without a suffix

# Okabe and Ito's colours, which colour-blind readers can tell apart. Shapes repeat the distinction.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = "osD^vPX*"
DASHES = ("-", "-", "--", "-.", (0, (5, 1)), (0, (3, 1, 1, 1, 1, 1)), ":")
GUIDE: dict[str, Any] = {"color": "0.6", "linewidth": 0.8, "zorder": 0}
STYLE: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "figure.titlesize": 11,
    "font.size": 9,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "savefig.dpi": 150,
    "text.parse_math": False,  # a $ in a model's name stays text
}
SUBSETS = ("all", "finished")


def panels(
    title: str, rows: int, columns: int, size: tuple[float, float], **more: Any
) -> tuple[Figure, list[Any]]:
    """A figure, and a flat list of its axes of `size` inches each."""
    figure = Figure((max(size[0] * columns, 6), size[1] * rows + 0.7), layout="constrained")
    figure.suptitle(title, wrap=True)
    return figure, list(figure.subplots(rows, columns, squeeze=False, **more).flat)


def legend(figure: Figure, columns: int = 4) -> None:
    """One legend for all panels, below them."""
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    if entries:
        figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns)


def cells(root: Path, name: str) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """The table of that name in each folder, with the folder and the title of its figures."""
    for dataset, folder in export.table_folders(root):
        if (path := folder / f"{name}.csv").exists():
            yield f"{dataset}/{folder.name}", f"{folder.name} on {dataset}", export.read_csv(path)


def save(figure: Figure, stem: Path) -> None:
    stem.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(
        stem.with_suffix(".pdf"),
        lambda file: figure.savefig(file, format="pdf", metadata={"CreationDate": None}),
    )
    figure.set_layout_engine("none")  # it is laid out now
    write_atomically(stem.with_suffix(".png"), lambda file: figure.savefig(file, format="png"))
