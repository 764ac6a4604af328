"""The paper's headline tables over all evaluated runs, beside the figures that it published."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd

from headentropy.analysis import export
from headentropy.analysis.results import REGIMES
from headentropy.tasks import all_tasks

PUBLISHED = Path(__file__).with_name("published.csv")
SOURCE = (
    "HeadEntropy (arXiv 2602.13699): saved outputs of its authors' notebook "
    "analysis/average_generalization.ipynb at commit 0e8a39b"
)
KEY = ["regime", "method", "model", "train", "test", "subset"]
MEAN = "mean"
log = logging.getLogger(__name__)


def summarise(root: Path, labels: str = "exact") -> Path:
    results = export.read_results(root)
    if (others := results.labels != labels).any():
        models = ", ".join(results.model[others].unique())
        log.warning("the summary leaves out tables of %s whose labels are not %s", models, labels)
    published = export.read_csv(PUBLISHED).rename(columns={"auroc": "published"})
    published = published.assign(subset="all", source=SOURCE)[: None if labels == "exact" else 0]
    table = aggregate(results[~others]).merge(published, "outer", KEY)
    table["n"] = table.n.astype("Int64")
    table["status"] = np.select(
        [table.n.isna(), table.auroc.isna()], ["not run", "undefined"], "run"
    )
    folder = root / "tables_summary"
    export.write_csv(folder / "summary.csv", table)
    for regime in REGIMES:
        rows = table[table.regime == regime]
        export.write_csv(folder / f"{regime}.csv", rows)
        export.write_readable(folder / regime, _sections(rows, regime))
    return folder


def aggregate(results: pd.DataFrame) -> pd.DataFrame:
    """Every cell, then means over training sets, over models and over tests, in that order."""
    cells = results[[*KEY, "n", "auroc", "auroc_low", "auroc_high"]].assign(models=results.model)
    targets = [key for key, task in all_tasks().items() if task.target_only]
    # A user's own dataset keeps its cells, and joins no mean that stands beside the paper's.
    papers = cells[cells.test.isin(all_tasks()) & cells.train.isin(["", *all_tasks()])]
    counted = ~papers.train.isin(targets)
    # The paper trains on no target. Without any other training set, ours stand in.
    usable = papers[counted | ~counted.groupby([papers.regime, papers.model]).transform("any")]
    free = usable[usable.train == ""]
    by_model = pd.concat([free, _mean(usable[usable.train != ""], "train")])
    by_test = pd.concat([by_model, _mean(by_model, "model")])
    table = pd.concat([cells, by_test, _mean(by_test, "test")], ignore_index=True)
    return table.drop_duplicates(KEY)


def _mean(cells: pd.DataFrame, over: str) -> pd.DataFrame:
    """Tests are independent samples, so their errors add in squares. Other cells share questions,
    so theirs add in full, which can only widen an interval. Undefined cells are left out.
    """
    power = 2 if over == "test" else 1
    defined = cells[cells.auroc.notna()]
    groups = defined.assign(
        below=(defined.auroc - defined.auroc_low).clip(lower=0) ** power,
        above=(defined.auroc_high - defined.auroc).clip(lower=0) ** power,
    ).groupby([column for column in KEY if column != over], sort=False)
    mean, count = groups.auroc.mean(), groups.size()
    columns = {
        over: MEAN,
        "n": groups.n.max() if over == "train" else groups.n.sum(),
        "auroc": mean,
        "auroc_low": mean - groups.below.sum() ** (1 / power) / count,
        "auroc_high": mean + groups.above.sum() ** (1 / power) / count,
        "models": groups.models.agg(
            lambda names: ", ".join(sorted(set(", ".join(names).split(", "))))
        ),
    }
    return pd.DataFrame(columns).reset_index()


def _sections(rows: pd.DataFrame, regime: str) -> dict[str, pd.DataFrame]:
    ours = [
        "not run"
        if pd.isna(r.n)
        else f"{export.with_interval(r.auroc, r.auroc_low, r.auroc_high)}, n={r.n}"
        for r in rows.itertuples()
    ]
    paper = ["" if pd.isna(value) else f" (paper {value:.3f})" for value in rows.published]
    rows = rows.assign(cell=[a + b for a, b in zip(ours, paper, strict=True)])
    means = rows.train.isin(["", MEAN])
    models = ", ".join(sorted(set(rows.model[rows.n.notna()]) - {MEAN})) or "none"
    views = {
        f"by test set. Ours is the mean over {models}; the paper's is over its five models": (
            means & (rows.model == MEAN),
            ["method"],
            "test",
        ),
        "by model, as the mean over test sets": (
            means & (rows.model != MEAN) & (rows.test == MEAN),
            ["model", "method"],
            "test",
        ),
    }
    if regime == "in_distribution":
        views["by model and dataset"] = (~means, ["model", "method"], "test")
    sections = {}
    for subset in ("all", "finished"):
        for words, (chosen, index, column) in views.items():
            if len(part := rows[chosen & (rows.subset == subset)]):
                table = part.pivot(index=index, columns=column, values="cell").fillna("not run")
                table = table[sorted(table, key=lambda name: name == MEAN)].reset_index()
                table = table.sort_values(index, key=lambda x: x.str.replace("head_entropy", " "))
                sections[f"AUROC, {regime.replace('_', ' ')}, {subset} answers, {words}."] = table
    return sections
