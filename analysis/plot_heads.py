"""Layer-by-head maps: each head's trace, what it tells alone, and its part in the probe."""

import sys
from pathlib import Path
from typing import Any

from matplotlib.colors import CenteredNorm
from matplotlib.ticker import MaxNLocator

from headentropy.analysis.style import Figures, cells, panels
from headentropy.ranking import Array

MAPS = {
    "trace": "mean trace, 1 − Σp²",
    "auroc": "AUROC of the head alone",
    "mean_abs_shapley": "mean |Shapley value| in the probe",
}


def figures(root: Path) -> Figures:
    for folder, title, heads in cells(root, "heads"):
        shown = [column for column in MAPS if column in heads]
        figure, axes = panels(f"{title}, finished answers", 1, len(shown), (3.8, 3))
        for ax, column in zip(axes, shown, strict=True):
            values = heads.pivot(index="layer", columns="head", values=column).to_numpy()
            diverging = {"cmap": "PuOr", "norm": CenteredNorm(0.5)} if column == "auroc" else {}
            figure.colorbar(head_map(ax, values, MAPS[column], **diverging))
        yield f"{folder}/heads", figure


def head_map(ax: Any, values: Array, title: str, **colours: Any) -> Any:
    """Draw `values` [L, H], with the first layer at the bottom."""
    ax.set(title=title, xlabel="head", ylabel="layer")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(6, integer=True))
    return ax.imshow(values, origin="lower", aspect="auto", **{"cmap": "viridis"} | colours)


if __name__ == "__main__":
    from headentropy.commands.main import main

    sys.exit(main(["figures", "--only", "heads", *sys.argv[1:]]))
