"""Bootstrap draws of the AUROC. All methods meet the same draws, so differences are paired."""

import numpy as np

from headentropy.ranking import Array, ranks

DRAWS = 1000


def resampled(n: int, draws: int) -> Array:
    """[draws, n]: how often each draw takes each row."""
    rng = np.random.default_rng(0)
    counts = np.empty((draws, n), np.uint8)  # 256 of one row is beyond all chance
    for draw in counts if n else ():
        draw[:] = np.bincount(rng.integers(n, size=n), minlength=n)
    return counts


class Bootstrap:
    """A draw is how often it takes each row, so one sort of the scores serves all draws."""

    def __init__(self, correct: Array, draws: int = DRAWS) -> None:
        counts = resampled(len(correct), draws)
        self.correct = correct
        self.right, self.wrong = (np.ascontiguousarray(counts.T[x]) for x in (correct, ~correct))
        pairs = self.right.sum(0, dtype=float) * self.wrong.sum(0, dtype=float)
        self.pairs = np.where(pairs > 0, pairs, np.nan)

    def aurocs(self, scores: Array) -> Array:
        """[draws], with NaN where a draw has one class."""
        rank = ranks(scores)
        right, wrong = rank[self.correct], rank[~self.correct]
        order = wrong.argsort()
        below = np.zeros((len(wrong) + 1, len(self.pairs)), np.int32)  # wrong answers, cumulative
        for place, row in enumerate(order):  # several times as fast as `cumsum` down the columns
            np.add(below[place], self.wrong[row], out=below[place + 1])
        lower, upper = (wrong[order].searchsorted(right, side) for side in ("left", "right"))
        wins = np.zeros(len(self.pairs), np.int64)
        for start in range(0, len(right), 64):
            rows = slice(start, start + 64)
            wins += ((below[lower[rows]] + below[upper[rows]]) * self.right[rows]).sum(0)
        return np.asarray(wins / 2 / self.pairs)


def interval(draws: Array) -> tuple[float, float]:
    """The central 95% of the draws that are defined."""
    defined = draws[~np.isnan(draws)]
    low, high = np.percentile(defined, [2.5, 97.5]) if len(defined) else (np.nan, np.nan)
    return float(low), float(high)


def p_value(differences: Array) -> float:
    """Two-sided, for no difference. Never 0: the observed sample counts as a draw."""
    defined = differences[~np.isnan(differences)]
    rarer = min((defined <= 0).sum(), (defined >= 0).sum())
    return min(2 * (int(rarer) + 1) / (len(defined) + 1), 1.0) if len(defined) else np.nan
