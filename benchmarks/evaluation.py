"""`eval.sh` on synthetic runs of the paper's size, against a plain loop over scikit-learn.

python benchmarks/evaluation.py [--rows 10000] [--plain-draws 1000]

Both give every method's AUROC with its interval. `eval.sh` also writes all its other tables but the
ablations. With fewer `--plain-draws`, the time of the loop's bootstrap is scaled up to 1,000.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.model_selection import PredefinedSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from headentropy import store
from headentropy.catalogue import all_methods
from headentropy.models.logistic_regression import L1Probe
from headentropy.models.probe import folds
from headentropy.tasks import all_tasks

ROOT = Path(__file__).resolve().parents[1]
HEADS = dict.fromkeys(["trace", "trace_text", "trace_first", "lookback"], 1152)
WIDTHS = HEADS | {"hidden_state": 4096, "icr": 36}


def plain_probe(x, y):
    """The same climb through C, on the same folds."""

    def probe(c):
        model = LogisticRegression(alpha=1 / c, l1_ratio=1, solver="liblinear", random_state=0)
        return make_pipeline(StandardScaler(), model)

    best, chosen = 0, None
    for c in L1Probe.LEVELS:
        score = cross_val_score(
            probe(c), x, y, scoring="roc_auc", cv=PredefinedSplit(folds(y))
        ).mean()
        if score < best - 0.5 / len(y) ** 0.5:
            break
        best, chosen = max((best, chosen), (score, c), key=lambda pair: pair[0])
    return probe(chosen).fit(x, y).decision_function


def plain(train, tests, draws):
    """The AUROCs, and the seconds that the draws took."""
    aurocs, drawing, rng = {}, 0, np.random.default_rng(0)
    for method in (m for m in all_methods() if set(m.columns) <= train.columns.keys()):
        rate = np.asarray
        if method.detector:
            rows = train.array("finished")
            data = method.read(train)[rows], train.array("correct")[rows]
            other = method.detector is not L1Probe  # those are scikit-learn's own already
            rate = method.detector(None).fit(*data).logits if other else plain_probe(*data)
        for test in tests:
            scores = np.nan_to_num(rate(method.read(test)), nan=-1e9)
            for subset, rows in (("all", slice(None)), ("finished", test.array("finished"))):
                x, y = scores[rows], test.array("correct")[rows]
                aurocs[method.name, test.dataset, subset] = roc_auc_score(y, x)
                average_precision_score(y, x)
                start = time.perf_counter()
                for taken in rng.integers(len(y), size=(draws, len(y))):
                    roc_auc_score(y[taken], x[taken])
                drawing += time.perf_counter() - start
    return pd.Series(aurocs).rename_axis(["method", "test", "subset"]), drawing


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--plain-draws", type=int, default=1000, help="0 leaves the loop out")
    asked = parser.parse_args()
    warnings.filterwarnings("ignore", "The solver 'liblinear' was deprecated")  # the paper's
    sys.path.append(str(ROOT / "tests"))
    from synthetic import write_run

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for dataset, split in [("tqa", "train"), *((key, "validation") for key in all_tasks())]:
            write_run(dataset, "m", split, asked.rows, WIDTHS, 36)
        start = time.perf_counter()
        command = [ROOT / "eval.sh", "tqa", "m", "--no-ablations"]
        _, _, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        ours = time.perf_counter() - start
        print(f"eval.sh: {ours:.1f} s, peak {usage.ru_maxrss / 1e6:.2f} GB", flush=True)
        if asked.plain_draws:
            *tests, train = sorted(store.find_runs(), key=lambda run: run.split == "train")
            start = time.perf_counter()
            aurocs, drawing = plain(train, tests, asked.plain_draws)
            rest, drawing = (
                time.perf_counter() - start - drawing,
                drawing * 1000 / asked.plain_draws,
            )
            table = pd.read_csv("tables_tqa_trace_jacobian_answer/m/results.csv")
            gap = (
                (table.set_index(["method", "test", "subset"]).auroc - aurocs)
                .abs()
                .max(skipna=False)
            )
            print(
                f"plain: {rest:.0f} s and {drawing:.0f} s of draws, {(rest + drawing) / ours:.1f}x"
            )
            print(f"the {len(aurocs)} AUROCs differ by at most {gap:.1e}")


if __name__ == "__main__":
    main()
