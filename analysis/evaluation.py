"""One dataset on one model: score the stored runs, write the tables, and say what they hold."""

from pathlib import Path

import pandas as pd

from headentropy.analysis import details, export
from headentropy.analysis.ablations import ablations
from headentropy.analysis.results import REGIMES, comparisons, results
from headentropy.analysis.samples import Study
from headentropy.analysis.scoring import score_all

METRICS = {
    "pr_auc": "PR-AUC",
    "prr": "PRR",
    "ece": "ECE",
    "brier": "Brier",
    "auroc_equal_length": "equal length",
}


def evaluate(study: Study, root: Path) -> str:
    """Returns a short report for the terminal."""
    scores = sorted(score_all(study), key=lambda s: REGIMES.index(s.regime))
    test = study.tests.get(study.dataset)
    own = [s for s in scores if s.test is test]
    rows = {
        "runs": (sample.describe() for sample in [study.train, *study.tests.values()] if sample),
        "comparisons": comparisons(scores),
        "curves": details.curves(own),
        "heads": details.heads(test, own) if test else (),
        "ablations": ablations(study, own) if test and study.options.ablations else (),
        "results": results(scores),
    }
    tables = {name: pd.DataFrame(list(table)) for name, table in rows.items()}
    labels = study.options.labels or "exact"
    tables["results"] = tables["results"].assign(labels=labels, model=study.model)
    folder = export.table_folder(root, study.dataset, study.model)
    for name, table in tables.items():
        export.write_csv(folder / f"{name}.csv", table)

    shown = tables["results"].copy()
    shown["AUROC"] = list(
        map(export.with_interval, shown.auroc, shown.auroc_low, shown.auroc_high, strict=True)
    )
    export.write_readable(folder / "results", _sections(shown, study))
    return "\n".join([*_report(shown, tables["runs"], study), "", f"All tables: {folder}/"])


def _sections(shown: pd.DataFrame, study: Study) -> dict[str, pd.DataFrame]:
    sections = {}
    for (test, subset), rows in shown.groupby(["test", "subset"], sort=False):
        n, accuracy = rows.n.iloc[0], rows.accuracy.fillna(0).iloc[0]
        caption = (
            f"{study.model} on {test}, {subset} answers: {round(n * accuracy)} right of {n}. "
            f"Probes are trained on {study.dataset}. Brackets hold 95% intervals."
        )
        others = rows[list(METRICS)].map(lambda x: "" if pd.isna(x) else f"{x:.3f}")
        sections[caption] = pd.concat(
            [rows[["method", "regime", "AUROC"]], others.rename(columns=METRICS), rows.missing],
            axis=1,
        )
    return sections


def _report(shown: pd.DataFrame, runs: pd.DataFrame, study: Study) -> list[str]:
    lines = [f"{study.model}, {study.dataset}"]
    for run in runs.itertuples():
        lines.append(
            f"  {run.dataset} {run.split}: {run.correct} right of {run.n} "
            f"({run.correct / run.n:.1%}), {run.unparsed / run.n:.1%} unparsed, "
            f"{run.cut_off / run.n:.1%} cut off"
            + (f", {run.problems} with a problem" if run.problems else "")
            + (f", INCOMPLETE: {run.wanted} were asked for" if run.n < run.wanted else "")
        )
    for regime, rows in shown[shown.test == study.dataset].groupby("regime", sort=False):
        lines += ["", f"{'AUROC, ' + regime.replace('_', ' '):26}{'all':23}{'finished':23}missing"]
        for method, (whole, finished) in rows.groupby("method", sort=False).AUROC:
            missing = rows.missing[rows.method == method].max() or ""
            lines.append(f"  {method:24}{whole:23}{finished:23}{missing}".rstrip())
    transfer = shown[shown.regime == "transfer"]
    if len(transfer):
        tests = transfer.test.unique()
        lines += [
            "",
            f"{'transfer, all / finished':26}" + "".join(f"{t:16}" for t in tests).rstrip(),
        ]
        for method, rows in transfer.groupby("method", sort=False):
            cells = (
                " / ".join(x.split()[0][:5] for x in rows.AUROC[rows.test == t]) for t in tests
            )
            lines.append(f"  {method:24}" + "".join(f"{cell:16}" for cell in cells).rstrip())
    return lines
