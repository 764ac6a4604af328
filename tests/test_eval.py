"""`headentropy eval` and `headentropy figures`, on synthetic runs."""

import contextlib
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from synthetic import write_run

from headentropy import store
from headentropy.analysis import export
from headentropy.analysis.samples import Options, Study
from headentropy.analysis.summary import aggregate
from headentropy.commands.main import main

KEY = ["method", "regime", "train", "test", "subset"]
NAME = "m_1 & $x$ <b>"  # stays text in every table and figure
QUICK = ["--draws", "50", "--no-ablations"]
TRACE = {"trace": 16}


def results(dataset="tqa", model="m"):
    return export.read_csv(export.table_folder(Path(), dataset, model) / "results.csv")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    root = tmp_path_factory.mktemp("study")
    with contextlib.chdir(root):
        for dataset, split in (("tqa", "train"), ("tqa", "validation"), ("hqa", "validation")):
            write_run(dataset, NAME, split)
        assert main(["eval", "tqa", NAME, "--draws", "50", "--C", "1"]) == 0
    return root


def test_the_table_equals_a_plain_computation(study, monkeypatch):
    monkeypatch.chdir(study)
    table = results(model=NAME)
    assert list(table)[:10] == [*KEY, "n", "accuracy", "auroc", "auroc_low", "auroc_high"]
    assert not table.duplicated(KEY).any()
    assert ((table.auroc_low <= table.auroc) & (table.auroc <= table.auroc_high)).all()

    def load(dataset, split, subset):
        rows = pd.concat(map(pd.read_parquet, Path("runs", dataset, NAME, split).glob("*.parquet")))
        rows = rows[rows.finished | (subset == "all")]
        return np.stack(rows.trace), rows.correct

    plain = LogisticRegression(l1_ratio=1, solver="liblinear")
    probe = make_pipeline(StandardScaler(), plain).fit(*load("tqa", "train", "finished"))
    auroc = table.set_index(KEY).auroc
    for test, regime in (("tqa", "in_distribution"), ("hqa", "transfer")):
        for subset in ("all", "finished"):
            x, y = load(test, "validation", subset)
            free = auroc["head_entropy", "training_free", "", test, subset]
            assert free == pytest.approx(roc_auc_score(y, -x.mean(1)), abs=1e-6)
            trained = auroc["head_entropy_probe", regime, "tqa", test, subset]
            assert trained == pytest.approx(roc_auc_score(y, probe.decision_function(x)), abs=2e-3)
    assert set(table.missing[(table.method == "verbalized") & (table.subset == "all")]) == {40}


def test_the_ablations_and_the_comparisons_agree_with_the_results(study, monkeypatch):
    monkeypatch.chdir(study)
    folder = export.table_folder(Path(), "tqa", NAME)
    auroc = results(model=NAME).query("test == 'tqa' and subset == 'all'").set_index("method").auroc
    ablations = export.read_csv(folder / "ablations.csv").query("subset == 'all'")
    probes = ablations.query("regime == 'in_distribution'").set_index(["ablation", "setting"]).auroc
    for setting in (("C", "1.0"), ("last_layers", "4"), ("span", "answer"), ("detector", "linear")):
        assert probes[setting] == auroc["head_entropy_probe"]
    assert probes["last_layers", "1"] < probes["last_layers", "4"]  # the signal is in layer 0
    for row in (
        export.read_csv(folder / "comparisons.csv")
        .query("test == 'tqa' and subset == 'all'")
        .itertuples()
    ):
        assert row.difference == pytest.approx(auroc[row.reference] - auroc[row.method], abs=1e-5)


def test_the_summary_stands_beside_every_published_cell(study):
    summary = export.read_csv(study / "tables_summary/summary.csv")
    published = export.read_csv(Path(export.__file__).with_name("published.csv"))
    assert sorted(summary.published.dropna()) == sorted(published.auroc)
    ours = summary.query("method == 'head_entropy' and model == 'mean' and subset == 'all'")
    assert dict(zip(ours.test, ours.status, strict=True)) == {
        **dict.fromkeys(["tqa", "hqa", "mean"], "run"),
        **dict.fromkeys(["indqa", "feverqa", "mathqa"], "not run"),
    }
    assert r"m\_1 \& \$x\$ \textless{}b" in (study / "tables_summary/transfer.tex").read_text()
    assert r"m_1 \& \$x\$ \<b>" in (study / "tables_summary/transfer.md").read_text()


def test_means_go_over_training_sets_then_models_then_tests():
    cells = [
        ("a", "tqa", "mathqa", 0.6),
        ("a", "hqa", "mathqa", 0.8),
        ("a", "feverqa", "mathqa", 0.1),  # the paper trains on no FEVER
        ("b", "tqa", "mathqa", 0.9),
        ("a", "tqa", "hqa", 0.5),
    ]
    table = pd.DataFrame(cells, columns=["model", "train", "test", "auroc"])
    table = table.assign(
        regime="transfer", method="m", subset="all", n=9, auroc_low=0, auroc_high=1
    )
    means = aggregate(table).query("model == 'mean'").set_index("test").auroc
    assert means.to_dict() == pytest.approx({"mathqa": 0.8, "hqa": 0.5, "mean": 0.65})


def test_every_figure_is_drawn_from_the_tables_alone(study, here):
    for folder in study.glob("tables_*"):
        shutil.copytree(folder, here / folder.name)
    assert main(["figures"]) == 0
    drawn = {
        path.stem for path in here.glob("figures/**/*.png") if path.with_suffix(".pdf").exists()
    }
    regimes = ("training_free", "in_distribution", "transfer")
    assert drawn == {
        *(f"{kind}_{regime}" for kind in ("dots", "differences") for regime in regimes),
        *(f"{kind}{s}" for kind in ("", "scores_", "ablations_") for s in ("all", "finished")),
        *("heads", "roc", "risk", "reliability"),
    }


def test_without_a_training_run_the_training_free_rows_appear(here, capsys):
    write_run("tqa", "m", "validation")
    assert main(["eval", "tqa", "m", *QUICK]) == 0
    assert set(results().regime) == {"training_free"}
    assert "20.0% unparsed, 10.0% cut off" in capsys.readouterr().out


def test_one_class_is_undefined_with_its_counts(here, capsys):
    for split in ("train", "validation"):
        write_run("tqa", "m", split, 9, change=lambda row: row | {"correct": False})
    assert main(["eval", "--draws", "9"]) == 0
    report = capsys.readouterr().out
    assert "undefined" in report and "0 right of 9" in report
    assert results().auroc.isna().all()


def test_a_row_without_features_stays_and_ranks_last(here):
    for split in ("train", "validation"):
        write_run(
            "tqa",
            "m",
            split,
            300,
            TRACE,
            change=lambda r: r | {"trace": None} if not r["correct"] and r["index"] > 99 else r,
        )
    main(["eval", *QUICK])
    ours = results().query("method.str.startswith('head_entropy') and subset == 'all'")
    assert len(ours) == 2 and (ours.n == 300).all() and (ours.missing > 100).all()
    assert (ours.auroc > 0.8).all()


def test_no_probe_learns_from_a_question_that_it_is_tested_on(here):
    write_run(
        "tqa", "m", "train", 20, change=lambda r: r | {"question": f"TQA validation  {r['index']}?"}
    )
    write_run("tqa", "m", "validation", 15)
    assert np.flatnonzero(Study("tqa", "m", Options()).teaching).tolist() == [15, 16, 17, 18, 19]


def test_labels_are_recomputed_without_the_model(here):
    run = write_run("tqa", "m", "validation", change=lambda row: row | {"correct": False})
    exact = np.mean([response.endswith("Mark Twain") for response in run.column("response")])
    for rule, accuracy in (("exact", exact), ("f1", 1)):
        main(["eval", "--labels", rule, *QUICK])
        assert results().accuracy[0] == pytest.approx(accuracy, abs=1e-6)


def test_an_incomplete_run_is_listed_and_never_evaluated_silently(here, capsys):
    run = write_run("tqa", "m", "validation")
    (run.folder / store.MANIFEST).write_text(json.dumps(run.manifest | {"rows": 200}))
    assert main(["eval", "--list"]) == 0
    assert "120 of 200 rows, incomplete" in capsys.readouterr().out
    assert main(["eval", "tqa", "m"]) == 1
    assert "--partial" in capsys.readouterr().err
    assert main(["eval", "tqa", "m", "--partial", *QUICK]) == 0
    assert "INCOMPLETE" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "cause"),
    [("eval tqa 8B_q", "run ./run_tqa.sh first"), ("figures", "run ./eval.sh first")],
)
def test_a_missing_stage_is_named(here, capsys, words, cause):
    assert main(words.split()) == 1
    assert cause in capsys.readouterr().err
