"""The rows of heads.csv and curves.csv: all that the figures need of single answers."""

from collections.abc import Iterator, Sequence

import numpy as np

from headentropy.analysis import metrics
from headentropy.analysis.results import Row
from headentropy.analysis.samples import Sample, Subset
from headentropy.analysis.scoring import Scores
from headentropy.models.logistic_regression import L1Probe
from headentropy.ranking import Array, auroc

SHOWN = (
    "head_entropy",
    "head_entropy_probe",
    "hidden_state_probe",
    "lookback_probe",
    "sequence_logprob",
    "verbalized",
    "response_length",
)
POINTS = 100


def heads(test: Sample, all_scores: Sequence[Scores]) -> Iterator[Row]:
    """On finished answers: each head's mean trace, its AUROC alone, and its part in the probe."""
    if "trace" not in test.run.columns:
        return
    x = test.run.matrix("trace")
    rows = test.finished & ~np.isnan(x[:, 0])
    if not rows.any():
        return
    x, y = x[rows], test.correct[rows]
    columns = {"trace": x.mean(0), "auroc": np.array([auroc(-head, y) for head in x.T])}
    for scores in all_scores:
        if scores.method.name == "head_entropy_probe" and isinstance(scores.probe, L1Probe):
            shapley = np.abs(scores.probe.contributions(x)).mean(0)
            columns |= {"weight": scores.probe.weights, "mean_abs_shapley": shapley}
    width = x.shape[1] // test.run.manifest["layers"]
    for n in range(x.shape[1]):
        yield {"layer": n // width, "head": n % width} | {k: v[n] for k, v in columns.items()}


def curves(all_scores: Sequence[Scores]) -> Iterator[Row]:
    for scores in (s for s in all_scores if s.method.name in SHOWN):
        for name, subset in scores.test.subsets.items():
            if 0 < subset.correct.sum() < len(subset.correct):
                for curve, xs, ys, sizes in _curves(scores, subset):
                    row: Row = {"curve": curve, "method": scores.method.name, "subset": name}
                    for x, y, n in np.broadcast(xs, ys, sizes):
                        yield row | {"x": x, "y": y, "n": n}


def _curves(scores: Scores, subset: Subset) -> Iterator[tuple[str, Array, Array, Array | int]]:
    x, y = scores.values[subset.rows], subset.correct
    answers, right = (np.append(0, counts.cumsum()) for counts in metrics.ties(x, y))
    kept = _spread(len(answers))
    yield "roc", (answers - right)[kept] / (~y).sum(), right[kept] / y.sum(), len(y)
    kept = _spread(len(y))
    yield "risk", (kept + 1) / len(y), 1 - metrics.accuracy_by_coverage(x, y)[kept], kept + 1
    if (probabilities := scores.probabilities) is not None:
        yield "reliability", *metrics.reliability(probabilities[subset.rows], y, 10)
    if (present := np.isfinite(x)).any():
        edges = np.histogram_bin_edges(x[present], 30)
        for curve, rows in (("right", y & present), ("wrong", ~y & present)):
            sizes = np.histogram(x[rows], edges)[0]
            yield curve, (edges[1:] + edges[:-1]) / 2, sizes / (rows.sum() or 1), sizes


def _spread(count: int) -> Array:
    return np.unique(np.linspace(0, count - 1, POINTS).round().astype(int))
