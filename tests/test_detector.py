"""Calibration and its guarantee, and the commands on users' files."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny
from scipy.special import expit
from scipy.stats import binom

from headentropy import Detector, HeadEntropyError, Scorer, store
from headentropy.commands.main import main
from headentropy.free_form import states
from headentropy.models import threshold
from headentropy.sheets import reading


@pytest.mark.parametrize("flattery", [0, 2])
def test_the_guarantee_fails_no_more_often_than_it_may(flattery):
    """A score s is uniform, and wrong with the chance (1 - s) / 2. Above t that is (1 - t) / 4."""
    rng, trials, failures, found = np.random.default_rng(0), 1000, 0, 0

    def stated(s):  # the guarantee must not rest on honest probabilities
        return expit(np.log((1 + s) / (1 - s)) + flattery)

    grid = np.linspace(0, 1, 10_000, endpoint=False)
    for _ in range(trials):
        fitting, s = rng.random((2, 400))
        correct = rng.random(400) > (1 - s) / 2
        tested = threshold.candidates(stated(fitting), 0.15)
        if (safe := threshold.certify(tested, stated(s), correct, 0.15, 0.9)) is not None:
            found += 1
            failures += (1 - grid[stated(grid) >= safe]).mean() / 2 > 0.15
    assert failures <= binom.ppf(0.99, trials, 0.1)
    assert flattery or found > trials / 2


def test_the_fewest_rows_are_just_enough():
    n = threshold.fewest_rows(0.1, 0.95)
    safe = [
        threshold.certify(np.zeros(1), np.ones(k), np.ones(k, bool), 0.1, 0.95) for k in (n - 1, n)
    ]
    assert safe == [None, 0]


def labelled(n=160):
    """Right answers are numbers and wrong ones are longer, which any detector can learn."""
    rng = np.random.default_rng(0)
    right = rng.random(n) < 0.6
    said = [str(rng.integers(99)) if x else f"maybe {rng.integers(999)}" for x in right]
    return pd.DataFrame(
        {"question": [f"Q{i}?" for i in range(n)], "answer": said, "correct": right}
    )


@pytest.fixture
def run(babbler, here):
    labelled().to_csv("rows.csv", index=False)
    return lambda words, model=babbler: main(
        [*words.split(), "--model", model, "--dtype", "float32"]
    )


def test_a_detector_from_a_file_abstains_on_the_wrong_answers(run, capsys):
    assert run("calibrate rows.csv --max-error 0.2 --out d.json") == 0
    assert "sequence_logprob" in capsys.readouterr().out
    labelled(220)[160:].to_csv("new.csv", index=False)
    assert run("score new.csv --detector d.json --out out.csv") == 0
    out = pd.read_csv("out.csv")
    assert out.confidence.between(0, 1).all()
    assert (out.abstain == (out.confidence < Detector.load("d.json").threshold)).all()
    assert out.correct[~out.abstain].mean() >= 0.8 and not out.abstain[out.correct].all()


def test_a_detector_from_runs_equals_the_one_from_their_file(run, babbler, capsys):
    assert run("calibrate rows.csv --max-error 0.2 --out a.json") == 0
    assert run("generate --data rows.csv") == 0
    assert sorted(r.split for r in store.find_runs("rows")) == ["train", "validation"]
    assert main("calibrate runs/rows --max-error 0.2 --out b.json".split()) == 0
    new = labelled(180)[160:]
    a, b = (
        [
            r.confidence
            for r in Scorer(babbler, detector=d, dtype="float32").score(new.question, new.answer)
        ]
        for d in ("a.json", "b.json")
    )
    assert a == pytest.approx(b, abs=0.02)
    assert main("eval rows --no-ablations --draws 20".split()) == 0
    assert "fused_probe" in capsys.readouterr().out


def test_a_detector_refuses_another_model_or_prompt(babbler, here):
    rows = labelled()
    scorer = Scorer(babbler, system="Be curt.", dtype="float32")
    scorer.calibrate(rows.question, rows.answer, correct=rows.correct, max_error=0.2).save("d")
    halved = Scorer(babbler, detector="d", dtype="bfloat16")
    assert halved.chat.system == "Be curt." and halved.score("Q?", "")[0].confidence == 0
    other = tiny.save(here / "other", intermediate_size=40)
    for model, settings, cause in (
        (other, {}, "another model"),
        (babbler, {"system": "Be kind."}, "its system is 'Be curt.'"),
        (babbler, {"thinking": False}, "its thinking is True"),
    ):
        with pytest.raises(HeadEntropyError, match=cause):
            Scorer(model, detector="d", **settings)
    with pytest.raises(HeadEntropyError, match="another prompt"):
        halved.answer([{"role": "system", "content": "x"}, {"role": "user", "content": "Q?"}])
    content = json.loads(Path("d").read_text())
    for damage, cause in (({"format_version": 2}, "upgrade"), ({"fit": "x"}, "no usable")):
        Path("d").write_text(json.dumps(content | damage))
        with pytest.raises(HeadEntropyError, match=cause):
            Detector.load("d")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda rows: rows[:50], "too few labels: 50 distinct questions"),
        (lambda rows: pd.concat([rows[:20]] * 8), "too few labels: 20 distinct"),
        (lambda rows: rows.assign(correct=True), "too few labels of one kind"),
        (lambda rows: rows.assign(correct=rows.index % 2), "cannot be guaranteed"),
        (lambda rows: rows[["question"]], "has `references`"),
    ],
)
def test_a_target_out_of_reach_is_said_plainly_and_writes_nothing(run, capsys, change, cause):
    change(labelled()).to_csv("rows.csv", index=False)
    assert run("calibrate rows.csv --out d.json") == 1
    assert cause in capsys.readouterr().err and not Path("d.json").exists()


@pytest.mark.parametrize("kind", reading.KINDS)
def test_score_keeps_every_row_and_column(run, kind):
    Path("in.csv").write_text(
        "id,question,answer,references\n007,Who?,It is Bond.,Bond\nNA,,x,x\n"
        "null,<b>Who?,=1+1,Bond\n007,Who?,It is Bond.,\n"
    )
    assert run(f"score in.csv --out out{kind} --report out.html") == 0
    before, after = (reading.read(Path(name), "question") for name in ("in.csv", f"out{kind}"))
    assert after.names == [
        *before.names,
        "head_entropy",
        "confidence",
        "correct",
        "abstain",
        "reason",
    ]
    assert [{n: row[n] or "" for n in before.names} for row in after.rows] == before.rows
    grades = [str(row["correct"]) for row in after.rows]
    assert grades[0] == "True" and grades[2] == "False" and grades[3] in ("", "None")
    page = Path("out.html").read_text()
    assert "<b>Who" not in page and page.index("the question is empty") < page.index("Who?")


def test_score_answers_a_file_without_answers(run, babbler):
    Path("in.tsv").write_text("context\tquestion\nA text.\tWho?\n")
    assert run("score in.tsv --out out.jsonl --max-new-tokens 9") == 0
    [result] = Scorer(babbler, dtype="float32", max_new_tokens=9).answer("Who?", contexts="A text.")
    row = json.loads(Path("out.jsonl").read_text())
    assert (row["answer"], row["head_entropy"]) == (result.answer, result.head_entropy)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("score rows.csv --out rows.csv", "would be overwritten"),
        ("score rows.csv --out no/out.csv", "no folder"),
        ("score rows.csv --out out.txt", "must end in"),
        ("score none.csv --out out.csv", "No such file"),
        ("score twice.csv --out out.csv", "already has a column 'confidence'"),
        ("calibrate rows.csv --out d --max-error 10", "--max-error is a share"),
        ("generate --data rows.csv --dataset tqa", "not a benchmark's key"),
    ],
)
def test_a_mistake_is_named_before_the_model_is_looked_for(run, capsys, words, cause):
    Path("twice.csv").write_text("question,Confidence\nq,1\n")
    assert run(words, "no/such-model") == 1
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    ("answer", "reference", "right"),
    [
        ("The book was written by Mark Twain in 1876.", "Mark Twain", True),
        ("There are seven.", "7", True),
        ("She sells sea shells.", "Seashells", True),
        ("John Kennedy", "John Fitzgerald Kennedy", True),
        ("So it is \\boxed{\\frac12}.", "0.5", True),
        ("It was not Mark Twain.", "Mark Twain", False),
        ("Apollo 12", "Apollo 11", False),
        ("Mark Antony", "Mark Twain", False),
        ("A party", "art", False),
        ("", "Mark Twain", False),
    ],
)
def test_free_form_answers_are_graded_by_what_they_state(answer, reference, right):
    assert states(answer, [reference]) is right
