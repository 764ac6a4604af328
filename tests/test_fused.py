"""The label-free score and the fused probe, each against a plain version."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from headentropy.analysis.metrics import ece
from headentropy.columns import Rows
from headentropy.models import signals
from headentropy.models.fused_probe import TOKEN_SIGNALS, FusedProbe
from headentropy.models.label_free import confidence
from headentropy.ranking import auroc


def answer(thinking, certainty=None, trace=0.5):
    return {
        "prompt_ids": [1, 1],
        "answer_start": 2 + thinking,
        "text_start": 3 + thinking,
        "text_end": 5 + thinking,
        "certainty": certainty,
        "trace": [trace - 0.1, trace + 0.1],
        "token_logprobs": [-2.0] * thinking + [-9, -0.5, -0.25, -4],
        "token_entropies": [1.0] * thinking + [9, 1.5, 2, 9],
    }


def test_confidence_follows_its_formula_with_and_without_thinking():
    direct = -np.log(np.array([0.75, 2, 1.5]) + 0.001).mean() + 3 * 0.1 + 0.75 * 0.4
    thought = -np.log(53.75 / 150 + 0.001) + 25 * 0.1
    empty = answer(20) | {"text_end": 23}
    ours = confidence(Rows([answer(0, 90), answer(20), empty]))
    np.testing.assert_allclose(ours, [direct, thought, np.nan], atol=1e-5)


def test_the_probe_without_heads_sees_none():
    x = signals.inputs(Rows([answer(20, trace=0.3), answer(20, trace=0.7)]), TOKEN_SIGNALS)
    assert (x[0] == x[1]).all()


def sample(n, seed, heads=30):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, len(TOKEN_SIGNALS) + heads), np.float32)
    return x, rng.random(n) < expit(x[:, 0] + x[:, -5:].sum(1))


def test_held_out_scores_equal_those_of_refitting_without_each_row():
    x, y = sample(60, 0, heads=0)
    probe = FusedProbe().fit(x, y)
    z = (x - x.mean(0)) / x.std(0) * np.r_[1, [x.shape[1] ** -0.5] * (x.shape[1] - 1)]
    plain = cross_val_predict(Ridge(probe.level), z, y.astype(float), cv=LeaveOneOut())
    assert np.corrcoef(plain, probe.held_out)[0, 1] == pytest.approx(1, abs=1e-5)


def test_it_uses_the_heads_and_is_calibrated():
    probe, (x, y) = FusedProbe().fit(*sample(2000, 0)), sample(20_000, 1)
    assert auroc(probe.logits(x), y) > auroc(x[:, 0], y) + 0.15
    assert ece(expit(probe.logits(x)), y) < 0.03


def test_unfamiliar_heads_give_way_to_the_label_free_score():
    probe, (x, _) = FusedProbe().fit(*sample(500, 0)), sample(500, 1)
    x[:, len(TOKEN_SIGNALS) :] *= 8
    assert np.corrcoef(probe.logits(x), x[:, 0])[0, 1] > 0.99


def test_repeated_questions_do_not_pass_for_skill():
    x, _ = sample(100, 0, heads=300)
    labels = (np.random.default_rng(1).random((5, 100)) < 0.5).repeat(4, 1)
    grouped, leaking = (
        np.mean([auroc(FusedProbe().fit(x.repeat(4, 0), y, groups).held_out, y) for y in labels])
        for groups in (np.arange(100).repeat(4), None)
    )
    assert grouped < 0.6 < 0.9 < leaking
