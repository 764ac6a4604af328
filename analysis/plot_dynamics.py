"""How the trace changes between checkpoints, and each head's trace against its gradient."""

import sys
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from headentropy.analysis import export
from headentropy.analysis.style import COLOURS, GUIDE, MARKERS, Figures, legend, panels

GROUPS = ("learned", "unlearned", "rest", "train", "validation")


def figures(root: Path) -> Figures:
    for name, draw in (("changes", _changes), ("gradients", _gradients)):
        if (path := root / export.DYNAMICS / f"{name}.csv").exists():
            yield f"dynamics/{name}", draw(export.read_csv(path))


def _changes(table: pd.DataFrame) -> Figure:
    table, steps = table[table.step != "mean"], table.step.nunique() - 1
    title = f"From {table.before.iloc[0]} to {table.after.iloc[-1]}, with 95% intervals"
    figure, (gain, shift) = panels(title, 1, 2, (4, 3), sharex=True)
    for n, group in enumerate(GROUPS):
        if len(rows := table[table.group == group]):
            x = rows.step.astype(int) + 0.1 * (n - 2)
            gain.plot(x, rows.logprob_change, MARKERS[n], color=COLOURS[n], label=group)
            shift.plot(x, rows.trace_change, MARKERS[n], color=COLOURS[n])
            shift.vlines(x, rows.trace_change_low, rows.trace_change_high, color=COLOURS[n])
    for ax, what in ((gain, "gold answer's log-probability"), (shift, "mean trace")):
        ax.axhline(0, **GUIDE)
        ax.set(title=f"change of the {what}", xlabel="step", xticks=range(1, steps + 1))
    legend(figure, len(GROUPS))
    return figure


def _gradients(table: pd.DataFrame) -> Figure:
    count = table.number.nunique()
    title = "Each head's trace, and the gradient at its attention scores"
    figure, axes = panels(title, -(-count // 3), min(count, 3), (3.4, 2.8), sharey=True)
    for ax, (_, heads) in zip(axes, table.groupby("number"), strict=False):
        dots = ax.scatter(heads.trace, heads.gradient, 9, heads.layer, cmap="viridis")
        rank = heads.trace.corr(heads.gradient, "spearman")
        ax.set(title=f"{heads.checkpoint.iloc[0]}\nSpearman {rank:.2f}", yscale="log")
        ax.set(xlabel="mean trace", ylabel="mean norm of the gradient")
        ax.yaxis.set_major_formatter("{x:g}")
        ax.tick_params(which="minor", labelleft=False)
    for ax in axes[count:]:
        ax.remove()
    figure.colorbar(dots, ax=axes[:count], label="layer", shrink=0.8)
    return figure


if __name__ == "__main__":
    from headentropy.commands.main import main

    sys.exit(main(["figures", "--only", "dynamics", *sys.argv[1:]]))
