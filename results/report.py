"""Rewrite the tables of the README and docs/results.md from the CSV files here.

Each stands after a comment that holds its name.
"""

import re
from pathlib import Path

import pandas as pd

from headentropy.analysis import export, style, summary

HERE = Path(__file__).parent
PAGES = [HERE.parent / name for name in ("README.md", "docs/results.md")]
GROUPS = {
    "direct": ["SmolLM2-1.7B-Instruct", "OLMo-2-0425-1B-Instruct"],
    "thinking": ["SmolLM3-3B"],
}
VIEWS = {  # a column of means each
    "direct": ("direct", "all"),
    "thinking": ("thinking", "all"),
    "thinking, finished": ("thinking", "finished"),
}
BESIDE = "sequence_logprob confidence head_entropy_probe hidden_state_probe fused_probe".split()
MARK = re.compile(r"(<!-- (\w+) -->\n)(?:\|.*\n)*")


def read(name):
    """That table of every dataset and model."""
    return pd.concat(
        table.assign(own=folder.split("/")[0], model=folder.split("/")[1])
        for folder, _, table in style.cells(HERE, name)
    )


def shown(table, form="{:.3f} [{:.3f}, {:.3f}]", name="auroc"):
    columns = (table[name + end] for end in ("", "_low", "_high"))
    return pd.Series(map(form.format, *columns, strict=True), table.index)


def views(rows):
    """The name and the rows of each view that has any."""
    for view, (group, subset) in VIEWS.items():
        if len(own := rows[rows.model.isin(GROUPS[group]) & (rows.subset == subset)]):
            yield view, own


def means(rows, *form):
    """Each method's mean over models and datasets, formed as the paper forms it."""
    columns = {}
    for view, own in views(rows):
        table = summary.aggregate(own).query("model == test == 'mean' and train in ['', 'mean']")
        columns[view] = shown(table.set_index(["regime", "method"]), *form)
    return pd.DataFrame(columns)


def published():
    table = export.read_csv(summary.PUBLISHED).query("test == 'mean' and train in ['', 'mean']")
    whole = table[table.model == "mean"].set_index(["regime", "method"]).auroc
    return whole.combine_first(table.groupby(["regime", "method"]).auroc.mean())


def leads(reference):
    """The reference's paired lead over each method, in the method's own regime."""
    rows = read("comparisons").query("reference == @reference and (train != '' or test == own)")
    rows = rows.rename(columns=lambda name: name.replace("difference", "auroc")).assign(n=0)
    return means(rows, "{:+.3f} [{:+.3f}, {:+.3f}]")


def headline():
    """Plain means over the pairs that have probes, so that all methods meet the same."""
    results = export.read_results(HERE).query("regime != 'transfer'")
    results = results.groupby(["model", "test"]).filter(lambda rows: any(rows.train))
    table = {view: own.groupby("method").auroc.mean() for view, own in views(results)}
    return pd.DataFrame(table).loc[["head_entropy", *BESIDE]].map("{:.2f}".format)


def cells():
    results = export.read_results(HERE).query("regime != 'transfer'")
    whole = results[results.subset == "all"].set_index(["method", "model", "test"]).sort_index()
    ours, runs = whole.loc["head_entropy"], read("runs").query("dataset == own")
    trained = runs[runs.split == "train"].set_index(["model", "dataset"]).n
    table = {
        "training, tested rows": [f"{trained.get(k, 0)}, {n}" for k, n in ours.n.items()],
        "right": ours.accuracy.map("{:.0%}".format),
        "head_entropy": shown(ours),
    }
    return pd.DataFrame(table | {name: whole.auroc[name] for name in BESIDE})


def training_free():
    results = export.read_results(HERE)
    table = means(results).loc["training_free"].sort_values("direct", ascending=False)
    table.insert(0, "paper", published()["training_free"])
    return table


def margins():
    free = export.read_results(HERE).query("regime == 'training_free' and subset == 'all'")
    pairs = free.pivot(index=["model", "test"], columns="method", values="auroc")
    paper = published()["training_free"].sort_values(ascending=False)
    rivals = [*paper.index.drop("head_entropy"), "sequence_logprob", "response_length"]
    table = leads("head_entropy").loc["training_free"].loc[rivals]
    table.insert(0, "paper", (paper["head_entropy"] - paper).map("{:+.3f}".format))
    for group, models in GROUPS.items():
        ratios = pairs.loc[models].rdiv(pairs.head_entropy, axis=0).dropna(how="all").mean() - 1
        table[f"ratio, {group}"] = ratios.map("{:+.0%}".format)
    return table


def controls():
    results = export.read_results(HERE).query("regime != 'transfer'")
    rows = results.set_index(["method", "subset", "model", "test"]).sort_index()
    whole, finished = (rows.loc["head_entropy", subset] for subset in ("all", "finished"))
    return pd.DataFrame(
        {
            "cut off": (1 - finished.n / whole.n).map("{:.0%}".format),
            "all": whole.auroc,
            "finished": shown(finished),
            "response_length, finished": rows.auroc["response_length", "finished"],
            "equal length": finished.auroc_equal_length,
            "its pairs": finished.equal_length_pairs,
            "probe, finished": rows.auroc["head_entropy_probe", "finished"],
            "probe, equal length": rows.auroc_equal_length["head_entropy_probe", "finished"],
        }
    )


def regraded():
    rows = pd.concat(map(export.read_results, (HERE, HERE / "regraded")))
    rows = rows.query("test == 'hqa' and regime == 'training_free' and subset == 'all'")
    rows = rows.set_index(["method", "model", "labels"]).sort_index()
    scores = ["head_entropy", "response_length", "sequence_logprob", "confidence"]
    right = rows.accuracy["head_entropy"].map("{:.0%}".format)
    return pd.DataFrame({"right": right} | {name: shown(rows.loc[name]) for name in scores})


def probes():
    table = means(export.read_results(HERE)).drop("training_free", level=0)
    table.insert(0, "paper", published())
    table = table[table.paper.notna() | (table.index.get_level_values(1) == "fused_probe")]
    lead = leads("head_entropy_probe").xs("hidden_state_probe", level=1, drop_level=False)
    lead = lead.rename(index={"hidden_state_probe": "head_entropy_probe − hidden_state_probe"})
    return pd.concat([table, lead]).sort_index(level=0, sort_remaining=False, kind="stable")


def before():
    rows = read("ablations").query("setting == 'question' and regime == 'in_distribution'")
    rows = rows[rows.subset == "all"].set_index(["ablation", "model", "own"]).sort_index()
    table = {"trace": shown(rows.loc["span"]), "hidden state": shown(rows.loc["hidden_state_span"])}
    return pd.DataFrame(table).rename_axis(["model", "test"])


def costly():
    costs = export.read_csv(HERE / "costly/costs.csv").set_index("features")
    rows = export.read_results(HERE / "costly").query("subset == 'all'").set_index("method")
    needs = dict.fromkeys(["head_entropy", "confidence", "head_entropy_probe"], "default") | {
        "lap_eigvals_probe": "lap_eigvals",
        "p_true": "p_true",
        "semantic_entropy": "semantic_entropy",
    }
    table = pd.DataFrame({"--features": needs, "AUROC": shown(rows.loc[list(needs)])})
    table["seconds an answer"] = table["--features"].map(costs.seconds / costs.answers)
    return table.rename_axis("method")


def dynamics():
    rows = export.read_csv(HERE / export.DYNAMICS / "changes.csv").set_index(["step", "group"])
    traces, mean = shown(rows, "{:+.4f} [{:+.4f}, {:+.4f}]", "trace_change"), rows.loc["mean"]
    table = {
        "questions": mean.n,
        "log-probability": mean.logprob_change.map("{:+.2f}".format),
        "trace": traces["mean"],
        "trace, first epoch": traces["1"],
    }
    return pd.DataFrame(table)


def gradients():
    heads = export.read_csv(HERE / export.DYNAMICS / "gradients.csv")

    def rank(rows):
        return rows.trace.corr(rows.gradient, "spearman")

    within = heads.groupby(["checkpoint", "layer"]).apply(rank).groupby("checkpoint").mean()
    return pd.DataFrame(
        {"all heads": heads.groupby("checkpoint").apply(rank), "in a layer": within}
    )


def rewritten(page):
    def cell(value):
        return "" if pd.isna(value) else f"{value:.3f}" if isinstance(value, float) else value

    def table(mark):
        return mark[1] + export.markdown(globals()[mark[2]]().reset_index().map(cell))

    return MARK.sub(table, page)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(rewritten(page.read_text()))
