"""Metrics, bootstrap and probes, against scikit-learn and plain loops."""

import itertools

import numpy as np
import pytest
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from headentropy.analysis import metrics
from headentropy.baselines.lap_eigvals import ReducedProbe
from headentropy.bootstrap import Bootstrap, interval, p_value
from headentropy.models.logistic_regression import L1Probe
from headentropy.models.nonlinear import MLPProbe, TreeProbe
from headentropy.ranking import auroc


def sample(seed, n=80):
    """Probabilities with many ties for small seeds, and labels."""
    rng = np.random.default_rng(seed)
    scores = rng.random(n)
    return scores.round(seed % 4), rng.random(n) < scores


@pytest.mark.parametrize("seed", range(8))
def test_metrics_equal_scikit_learns(seed):
    x, y = sample(seed)
    assert auroc(x, y) == pytest.approx(sk.roc_auc_score(y, x))
    assert metrics.pr_auc(x, y) == pytest.approx(sk.average_precision_score(y, x))
    assert metrics.brier(x, y) == pytest.approx(sk.brier_score_loss(y, x))
    accuracy, stated = calibration_curve(y, x, n_bins=30, strategy="uniform")
    ours = metrics.reliability(x, y, 30)
    np.testing.assert_allclose(ours[:2], [stated, accuracy])
    assert metrics.ece(x, y) == pytest.approx(ours[2] @ abs(stated - accuracy) / len(y))


def test_a_missing_score_ranks_last_and_one_class_is_undefined():
    x, y = np.array([np.nan, -1e300, 0]), np.array([False, True, True])
    assert auroc(x, y) == metrics.pr_auc(x, y) == 1
    assert np.isnan(auroc(x[1:], y[1:]))
    assert np.isnan(interval(Bootstrap(y[1:], 9).aurocs(x[1:]))).all()


@pytest.mark.parametrize("seed", range(4))
def test_the_auroc_within_strata_counts_pairs_of_equal_length(seed):
    x, y = sample(seed)
    lengths = np.random.default_rng(seed).integers(5, size=len(y))
    pairs = itertools.product(np.flatnonzero(y), np.flatnonzero(~y))
    wins = [(1 + np.sign(x[a] - x[b])) / 2 for a, b in pairs if lengths[a] == lengths[b]]
    assert auroc(x, y, lengths) == pytest.approx(np.mean(wins))
    assert metrics.pairs_within(lengths, y) == len(wins)
    assert auroc(-lengths, y, lengths) == 0.5


def test_the_rejection_ratio_is_the_mean_over_all_orders_of_ties():
    x, y = np.array([3, 2, 2, 2, 1, 1.0]), np.array([1, 0, 1, 0, 1, 0], bool)

    def area(labels):
        return np.mean([np.mean(labels[:kept]) for kept in range(1, len(labels) + 1)])

    orders = [list(o) for o in itertools.permutations(range(6)) if (np.diff(x[list(o)]) <= 0).all()]
    ours, best = np.mean([area(y[order]) for order in orders]), area(np.sort(y)[::-1])
    assert metrics.prr(x, y) == pytest.approx((ours - 0.5) / (best - 0.5))


@pytest.mark.parametrize("seed", range(4))
def test_bootstrap_draws_equal_resampling(seed):
    (x, y), rng = sample(seed, 200), np.random.default_rng(0)
    draws = (rng.integers(len(y), size=len(y)) for _ in range(20))
    expected = [sk.roc_auc_score(y[rows], x[rows]) for rows in draws]
    np.testing.assert_allclose(Bootstrap(y, 20).aurocs(x), expected)


def test_p_values_tell_a_real_difference_from_none():
    x, y = sample(3, 300)
    ours, noise = (Bootstrap(y, 199).aurocs(s) for s in (x, sample(7, 300)[0]))
    assert p_value(ours - noise) == 0.01
    assert p_value(ours - ours) == 1


def table(seed, n=400, width=300):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, width)) + rng.normal(size=(n, 1))
    y = x[:, :4] @ [1, 1, -1, -1] + rng.normal(size=n) > 0.5
    return (x * rng.uniform(0.5, 2, width) + 3).astype(np.float32), y


@pytest.mark.parametrize("c", [0.03, 0.1, 1])
def test_the_l1_probe_equals_liblinear_on_all_columns(c):
    x, y = table(0)
    plain = LogisticRegression(
        alpha=1 / c, l1_ratio=1, solver="liblinear", tol=1e-7, random_state=0
    )
    expected = make_pipeline(StandardScaler(), plain).fit(x, y).decision_function(x)
    probe = L1Probe(c).fit(x, y)
    assert (probe.weights == 0).any()
    np.testing.assert_allclose(probe.logits(x), expected, atol=0.01 * expected.std() + 0.01)
    np.testing.assert_allclose(
        probe.contributions(x).sum(1) + probe.bias, probe.logits(x), atol=1e-4
    )


@pytest.mark.parametrize("kind", [L1Probe, ReducedProbe, MLPProbe, TreeProbe])
def test_a_probe_learns_the_labels_and_nothing_from_shuffled_ones(kind):
    x, y = table(1, 1400, 12)
    x[:, -1] = 7  # a head that never varies
    shuffled = np.random.default_rng(0).permutation(y)
    real, chance = (
        auroc(kind().fit(x[:400], t[:400]).logits(x[400:]), t[400:]) for t in (y, shuffled)
    )
    assert real > 0.8 and abs(chance - 0.5) < 0.06
