"""The rows of results.csv and comparisons.csv."""

from collections.abc import Iterator, Sequence

import numpy as np

from headentropy.analysis import metrics
from headentropy.analysis.scoring import Scores
from headentropy.bootstrap import interval, p_value
from headentropy.ranking import auroc

Row = dict[str, object]
REGIMES = ("training_free", "in_distribution", "transfer")
REFERENCES = ("head_entropy", "head_entropy_probe", "confidence", "fused_probe")


def identity(scores: Scores, subset: str) -> Row:
    return {
        "method": scores.method.name,
        "regime": scores.regime,
        "train": scores.train,
        "test": scores.test.run.dataset,
        "subset": subset,
    }


def headline(scores: Scores, subset: str) -> Row:
    correct = scores.test.subsets[subset].correct
    value, draws = scores.aurocs[subset]
    low, high = interval(draws)
    accuracy = correct.mean() if len(correct) else np.nan
    return {
        "n": len(correct),
        "accuracy": accuracy,
        "auroc": value,
        "auroc_low": low,
        "auroc_high": high,
    }


def results(all_scores: Sequence[Scores]) -> Iterator[Row]:
    for scores in all_scores:
        for name, subset in scores.test.subsets.items():
            x, y, p = scores.values[subset.rows], subset.correct, scores.probabilities
            ranked = 0 < y.sum() < len(y)
            yield (
                identity(scores, name)
                | headline(scores, name)
                | {
                    "pr_auc": metrics.pr_auc(x, y) if ranked else np.nan,
                    "prr": metrics.prr(x, y) if ranked else np.nan,
                    "ece": metrics.ece(p[subset.rows], y) if p is not None and len(y) else np.nan,
                    "brier": metrics.brier(p[subset.rows], y)
                    if p is not None and len(y)
                    else np.nan,
                    "auroc_equal_length": auroc(x, y, subset.lengths),
                    "equal_length_pairs": metrics.pairs_within(subset.lengths, y),
                    "missing": int(np.isnan(x).sum()),
                    "level": scores.probe.level if scores.probe else np.nan,
                }
            )


def comparisons(all_scores: Sequence[Scores]) -> Iterator[Row]:
    """Each of `REFERENCES` against each method on the same rows: ours minus theirs."""
    for ours in (s for s in all_scores if s.method.name in REFERENCES):
        for theirs in (s for s in all_scores if s.test is ours.test and s is not ours):
            for name, (value, draws) in ours.aurocs.items():
                other, other_draws = theirs.aurocs[name]
                low, high = interval(draws - other_draws)
                yield (
                    {"reference": ours.method.name}
                    | identity(theirs, name)
                    | {
                        "difference": value - other,
                        "difference_low": low,
                        "difference_high": high,
                        "p_value": p_value(draws - other_draws),
                    }
                )
