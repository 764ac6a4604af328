"""Reading the five datasets."""

import json
import sys
import types

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from headentropy.answers import read
from headentropy.records import HeadEntropyError
from headentropy.tasks import all_tasks, get_task
from headentropy.tasks.loading import load_questions

TRIVIA = [{"question": f"What is {n} + 1?", "answer": {"aliases": [str(n + 1)]}} for n in range(9)]
MEDICAL = {"question": "Which?", "opa": "w", "opb": "x", "opc": "y", "opd": "z", "cop": 1}


def load(folder, key, rows):
    (folder / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return load_questions(get_task(key), "train", str(folder))


@pytest.mark.parametrize("task", all_tasks().values(), ids=all_tasks())
def test_every_bundled_reference_is_correct_and_no_question_is_in_both_splits(task):
    train, validation = (load_questions(task, s, "bundled") for s in ("train", "validation"))
    assert not {q.text for q in train} & {q.text for q in validation}
    for question in train + validation:
        assert not task.grade("", question)
        for reference in question.references:
            answer = read(f"Answer: {reference}\nCertainty: 9", True, maths=task.maths).answer
            assert task.grade(answer, question), reference


def test_the_order_and_the_format_of_the_file_do_not_matter(tmp_path):
    expected = load(tmp_path, "tqa", TRIVIA)
    assert [q.text for q in expected] != [row["question"] for row in TRIVIA]
    assert load(tmp_path, "tqa", TRIVIA[::-1]) == expected
    pq.write_table(pa.Table.from_pylist(TRIVIA), tmp_path / "validation.parquet")
    assert load_questions(get_task("tqa"), "validation", str(tmp_path)) == expected
    text = "\ufeff" + "\r\n\r\n".join(map(json.dumps, TRIVIA))
    (tmp_path / "train.jsonl").write_bytes(text.encode())
    assert load_questions(get_task("tqa"), "train", str(tmp_path)) == expected


def test_copies_of_a_question_become_one_with_all_aliases(tmp_path):
    copy = {"question": "what is 0 +  1?", "answer": {"aliases": ["one"]}}
    (question,) = load(tmp_path, "tqa", [TRIVIA[0], copy])
    assert question.references == ("1", "one")


def test_a_repeated_id_still_names_one_question(tmp_path):
    questions = load(tmp_path, "tqa", [row | {"question_id": "same"} for row in TRIVIA])
    assert len({question.id for question in questions}) == len(TRIVIA)


def test_medmcqa_counts_from_zero_and_keeps_the_explanation_out(tmp_path):
    (question,) = load(tmp_path, "indqa", [MEDICAL | {"exp": "Secret"}])
    assert question.references == ("x",)
    assert get_task("indqa").message(question)[0] == "Question: Which?\nA. w\nB. x\nC. y\nD. z"


def test_fevers_premise_is_the_claim_and_rows_without_evidence_are_left_out(tmp_path):
    rows = [
        {"premise": "Ice is hot.", "hypothesis": "Ice is cold.", "fever_gold_label": "REFUTES"},
        {"premise": "Ice is old.", "hypothesis": "", "fever_gold_label": "NOT ENOUGH INFO"},
    ]
    (question,) = load(tmp_path, "feverqa", rows)
    assert (question.text, question.context) == ("Ice is hot.", "Evidence: Ice is cold.")


@pytest.mark.parametrize(
    ("key", "rows", "cause"),
    [
        ("tqa", [TRIVIA[0], {"question": "Why?"}], "line 2: no field 'answer'"),
        ("tqa", [{"question": "Why?", "answer": "So"}], "aliases"),
        ("tqa", [{"question": " ", "answer": {"aliases": ["So"]}}], "empty"),
        ("tqa", [], "no usable question"),
        ("indqa", [MEDICAL | {"cop": -1}], "no labels"),
    ],
)
def test_a_bad_row_is_named(tmp_path, key, rows, cause):
    with pytest.raises(HeadEntropyError, match=cause):
        load(tmp_path, key, rows)


def test_the_hub_is_asked_for_every_config_under_its_own_split_name(monkeypatch):
    asked = []

    def load_dataset(hub, config, split):
        asked.append((hub, split))
        return [{"problem": config, "solution": r"\boxed{1} or \boxed{\frac{1}{2}}"}]

    monkeypatch.setitem(sys.modules, "datasets", types.SimpleNamespace(load_dataset=load_dataset))
    questions = load_questions(get_task("mathqa"), "validation")
    assert asked == [("EleutherAI/hendrycks_math", "test")] * 7
    assert [question.references for question in questions] == [(r"\frac{1}{2}",)] * 7
