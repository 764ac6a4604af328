"""Figures over all models and datasets: every AUROC, paired differences, and transfer."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from headentropy.analysis import export
from headentropy.analysis.results import REGIMES
from headentropy.analysis.style import COLOURS, GUIDE, MARKERS, SUBSETS, Figures, legend, panels

PAIR = ["model", "test", "subset"]


def figures(root: Path) -> Figures:
    results = export.read_results(root).dropna(subset="auroc")
    # A pair's transfer is the mean over its training sets.
    pairs = results.groupby(["regime", "method", *PAIR], as_index=False).auroc.mean()
    for regime in (r for r in REGIMES if r in set(pairs.regime)):
        own, words = pairs[pairs.regime == regime], regime.replace("_", " ")
        title = f"AUROC of each model and dataset, {words}. A bar marks the mean."
        yield f"dots_{regime}", _dots(own.assign(value=own.auroc), title, "AUROC", 0.5)
        ours = "head_entropy" if regime == "training_free" else "head_entropy_probe"
        both = own[own.method != ours].merge(own[own.method == ours], on=PAIR, suffixes=("", "_us"))
        if len(both):
            title = f"{ours} against each method, {words}. Right of the line, it is ahead."
            gaps = both.assign(value=both.auroc_us - both.auroc)
            yield f"differences_{regime}", _dots(gaps, title, "difference in AUROC", 0)
    trained = results[results.regime != "training_free"]
    for (model, subset), rows in trained.groupby(["model", "subset"]):
        if "transfer" in set(rows.regime):
            title = f"{model}: AUROC of probes across datasets, {subset} answers"
            yield f"transfer/{model}/{subset}", _transfer(rows, title)


def _dots(pairs: pd.DataFrame, title: str, label: str, neutral: float) -> Figure:
    methods = list(pairs[pairs.subset == "all"].groupby("method").value.mean().sort_values().index)
    tests, models = sorted(set(pairs.test)), sorted(set(pairs.model))
    height = 0.3 * len(methods) + 1 + 0.2 * ((len(tests) + len(models)) // 4)
    figure, axes = panels(title, 1, 2, (4.6, height), sharex=True, sharey=True)
    for ax, subset in zip(axes, SUBSETS, strict=True):
        own = pairs[pairs.subset == subset]
        for (test, model), rows in own.groupby(["test", "model"]):
            shift = 0.5 * ((tests.index(test) + 0.5) / len(tests) - 0.5)
            places = [methods.index(method) - shift for method in rows.method]
            look = _look(tests.index(test), models.index(model))
            ax.plot(rows.value, places, **look, alpha=0.85)
        for method, values in own.groupby("method").value:
            place = methods.index(method)
            ax.vlines(values.mean(), place - 0.38, place + 0.38, color="black")
            if not neutral:
                wins = f" ahead in {(values > 0).sum()} of {len(values)}"
                ax.text(1, place, wins, transform=ax.get_yaxis_transform(), va="center", size=8)
        ax.axvline(neutral, **GUIDE)
        ax.grid(axis="y", color="0.92")
        ax.set(title=f"{subset} answers", xlabel=label, axisbelow=True)
    axes[0].set_yticks(range(len(methods)), methods)
    for name in axes[0].get_yticklabels():
        name.set_weight("bold" if name.get_text().startswith("head_entropy") else "normal")
    for number, test in enumerate(tests):
        axes[0].fill([], [], color=_look(number, 0)["color"], label=test)
    for number, model in enumerate(models):
        axes[0].plot([], [], **_look(0, number) | {"color": "0.4"}, label=f" {model}")
    legend(figure)
    return figure


def _look(test: int, model: int) -> dict[str, Any]:
    colour, marker = COLOURS[test % len(COLOURS)], MARKERS[model % len(MARKERS)]
    return {"color": colour, "marker": marker, "linestyle": "", "markersize": 4.5}


def _transfer(rows: pd.DataFrame, title: str) -> Figure:
    methods = sorted(set(rows.method), key=lambda name: (name != "head_entropy_probe", name))
    trains, tests = sorted(set(rows.train)), sorted(set(rows.test))
    size = (0.5 * len(tests) + 1.1, 0.42 * len(trains) + 1)
    figure, axes = panels(title, -(-len(methods) // 3), min(len(methods), 3), size)
    for ax, method in zip(axes, methods, strict=False):
        table = rows[rows.method == method].pivot(index="train", columns="test", values="auroc")
        values = table.reindex(index=trains, columns=tests).to_numpy()
        image = ax.imshow(values, cmap="PuOr", vmin=0, vmax=1, aspect="auto")
        for row, column in np.argwhere(~np.isnan(values)):
            value = values[row, column]
            colour = "white" if abs(value - 0.5) > 0.28 else "black"
            ax.text(column, row, f"{value:.2f}", ha="center", va="center", color=colour)
        ax.set_xticks(range(len(tests)), tests, size=8)
        ax.set_yticks(range(len(trains)), trains, size=8)
        ax.set(title=method, xlabel="tested on", ylabel="trained on")
    for ax in axes[len(methods) :]:
        ax.remove()
    figure.colorbar(image, ax=axes[: len(methods)], label="AUROC", shrink=0.8)
    return figure


if __name__ == "__main__":
    from headentropy.commands.main import main

    sys.exit(main(["figures", "--only", "overview", *sys.argv[1:]]))
