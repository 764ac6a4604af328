"""What `confidence`, `fused_probe` and `calibrate` deliver on the runs in this directory.

All is measured on the finished rows of validation runs. Intervals hold 95% of the paired draws.
"""

import numpy as np
import pandas as pd

from headentropy import rows, store
from headentropy.analysis.detectors import calibrate_runs
from headentropy.analysis.metrics import ece
from headentropy.analysis.samples import Options, Study
from headentropy.analysis.scoring import score_all
from headentropy.bootstrap import interval
from headentropy.records import HeadEntropyError

OURS = {"confidence", "fused_probe", "token_probe"}
FREE = ["head_entropy", "sequence_logprob", "response_logprob"]
ERRORS = (0.1, 0.2, 0.3)


def gap(differences):
    """From the value and then its draws."""
    return "{:+.3f} [{:+.3f}, {:+.3f}]".format(differences[0], *interval(differences[1:]))


def compare(title, cells, ours, rivals, shown):
    def best(cell):
        return max(rivals, key=lambda name: cell[name][0])

    mean = {name: np.mean([c[name] for c in cells.values()], 0) for name in [ours, *rivals, *shown]}
    table = {
        key: {name: cell[name][0] for name in [ours, *shown]}
        | {"best other": f"{best(cell)} {cell[best(cell)][0]:.3f}"}
        | {"difference": gap(cell[ours] - cell[best(cell)])}
        for key, cell in (cells | {"mean": mean}).items()
    }
    print(f"\n{title}\n{pd.DataFrame(table).T.to_string(float_format='{:.3f}'.format)}")
    strictest = np.mean([cell[ours] - cell[best(cell)] for cell in cells.values()], 0)
    print(f"against each row's best: {gap(strictest)}")
    print(*(f"against {name}: {gap(mean[ours] - mean[name])}" for name in shown), sep="\n")


def calibration(scores):
    subset = scores.test.subsets["finished"]
    p, rng = scores.probabilities[subset.rows], np.random.default_rng(0)
    perfect = np.mean([ece(p, rng.random(len(p)) < p) for _ in range(1000)])
    return {"n": len(p), "ECE": ece(p, subset.correct), "if perfect": perfect}


def guarantee(study, error):
    """Calibrated on the training run alone, and applied to every row of the validation run."""
    try:
        detector = calibrate_runs([study.train.run.folder], error, 0.95)
    except HeadEntropyError:
        return "refused"
    test = study.tests[study.dataset]
    accepted = rows.sound(test.run) & (detector.probabilities(test.run) >= detector.threshold)
    return f"{accepted.mean():.1%} accepted, {1 - test.correct[accepted].mean():.1%} wrong"


def main():
    own, transfer, promises = {}, {}, {}
    for run in (run for run in store.find_runs() if run.split == "train"):
        study, key = Study(run.dataset, run.model, Options()), f"{run.model} {run.dataset}"
        for scores in score_all(study):
            test = scores.test.run.dataset
            cells, name = (own, key) if test == run.dataset else (transfer, f"{key} > {test}")
            cells.setdefault(name, {})[scores.method.name] = np.append(*scores.aurocs["finished"])
            if cells is own and scores.method.name == "fused_probe":
                promises[key] = calibration(scores) | {e: guarantee(study, e) for e in ERRORS}
    singles = sorted(set.intersection(*map(set, own.values())) - OURS)
    compare("Without labels", own, "confidence", FREE, FREE)
    for title, cells in (("In distribution", own), ("In transfer", transfer)):
        if cells:
            shown = ["token_probe", "head_entropy_probe", "sequence_logprob"]
            compare(title, cells, "fused_probe", singles, shown)
    print(f"\n{pd.DataFrame(promises).T.to_string(float_format='{:.3f}'.format)}")


if __name__ == "__main__":
    main()
