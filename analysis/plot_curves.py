"""ROC, risk against coverage, reliability, and the scores of right and wrong answers."""

import sys
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from headentropy.analysis.details import SHOWN
from headentropy.analysis.style import (
    COLOURS,
    DASHES,
    GUIDE,
    MARKERS,
    SUBSETS,
    Figures,
    cells,
    legend,
    panels,
)

CURVES = {
    "roc": ("ROC", "share of wrong answers accepted", "share of right answers accepted"),
    "risk": ("risk against coverage", "share of answers accepted", "error rate among them"),
    "reliability": ("reliability", "stated probability", "accuracy"),
}
FEWEST = 5  # answers behind a point: below that it shows nothing but noise


def figures(root: Path) -> Figures:
    for folder, title, curves in cells(root, "curves"):
        for name in (name for name in CURVES if name in set(curves.curve)):
            yield f"{folder}/{name}", _lines(curves[curves.curve == name], name, title)
        for subset, rows in curves[curves.curve.isin(["right", "wrong"])].groupby("subset"):
            yield f"{folder}/scores_{subset}", _distributions(rows, f"{title}, {subset} answers")


def _lines(curves: pd.DataFrame, name: str, title: str) -> Figure:
    words, x, y = CURVES[name]
    few = "" if name == "roc" else f" (points with at least {FEWEST} answers)"
    figure, axes = panels(f"{title}: {words}{few}", 1, 2, (4, 3.9), sharey=True)
    for ax, subset in zip(axes, SUBSETS, strict=True):
        own = curves[(curves.subset == subset) & (curves.n >= (FEWEST if few else 0))]
        for method, rows in own.groupby("method", sort=False):
            n = SHOWN.index(method)
            marker = MARKERS[n] if name == "reliability" else ""
            look = {"color": COLOURS[n], "linestyle": DASHES[n], "marker": marker, "markersize": 4}
            ax.plot(rows.x, rows.y, label=method, linewidth=2 if n < 2 else 1.2, **look)
        if name != "risk":
            ax.plot([0, 1], [0, 1], **GUIDE)
        ax.set(title=f"{subset} answers", xlabel=x, xlim=(-0.02, 1.02))
    axes[0].set_ylabel(y)
    legend(figure)
    return figure


def _distributions(curves: pd.DataFrame, title: str) -> Figure:
    methods = [method for method in SHOWN if method in set(curves.method)]
    figure, axes = panels(title, -(-len(methods) // 4), min(len(methods), 4), (2.8, 2.3))
    for ax, method in zip(axes, methods, strict=False):
        for n, (verdict, rows) in enumerate(curves[curves.method == method].groupby("curve")):
            look = {"color": COLOURS[n], "linestyle": DASHES[2 * n]}
            ax.step(rows.x, rows.y, where="mid", label=f"{verdict} answers", **look)
            ax.fill_between(rows.x, rows.y, step="mid", color=COLOURS[n], alpha=0.2, linewidth=0)
        ax.set(title=method, xlabel="score", ylabel="share", ylim=(0, None))
        ax.locator_params(nbins=4)
    for ax in axes[len(methods) :]:
        ax.remove()
    legend(figure)
    return figure


if __name__ == "__main__":
    from headentropy.commands.main import main

    sys.exit(main(["figures", "--only", "curves", *sys.argv[1:]]))
