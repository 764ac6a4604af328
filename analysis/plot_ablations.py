"""The ablations, a panel each, with 95% intervals."""

import sys
from pathlib import Path

from headentropy.analysis.style import COLOURS, GUIDE, MARKERS, Figures, cells, legend, panels

ORDERED = {"training_size": "training rows", "C": "C", "last_layers": "layers, from the last"}
NAMED = {
    "pooling": "pooling over rows",
    "entropy": "entropy",
    "span": "rows of the trace",
    "hidden_state_span": "rows of the hidden state",
    "detector": "detector",
}
REGIMES = {"in_distribution": "probe", "training_free": "training-free mean"}


def figures(root: Path) -> Figures:
    for folder, title, table in cells(root, "ablations"):
        for subset, own in table.groupby("subset"):
            names = [name for name in ORDERED | NAMED if name in set(own.ablation)]
            shape = -(-len(names) // 4), min(len(names), 4)
            words = f"{title}, {subset} answers: AUROC with 95% intervals"
            figure, axes = panels(words, *shape, (3, 2.5), sharey=True)
            for ax, name in zip(axes, names, strict=False):
                rows = own[own.ablation == name]
                settings = list(dict.fromkeys(rows.setting))
                for regime, part in rows.groupby("regime"):
                    n = list(REGIMES).index(regime)
                    places = [settings.index(setting) for setting in part.setting]
                    ax.vlines(places, part.auroc_low, part.auroc_high, color=COLOURS[n])
                    shape_ = MARKERS[n] + ("-" if name in ORDERED else "")
                    ax.plot(places, part.auroc, shape_, color=COLOURS[n], label=REGIMES[regime])
                ax.axhline(0.5, **GUIDE)
                ax.set_xticks(range(len(settings)), settings, size=8)
                ax.set(xlabel=(ORDERED | NAMED)[name], xlim=(-0.5, len(settings) - 0.5))
            for ax in axes[len(names) :]:
                ax.remove()
            legend(figure)
            yield f"{folder}/ablations_{subset}", figure


if __name__ == "__main__":
    from headentropy.commands.main import main

    sys.exit(main(["figures", "--only", "ablations", *sys.argv[1:]]))
