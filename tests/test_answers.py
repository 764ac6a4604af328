"""Finding the answer in a response."""

import random

import pytest

from headentropy.answers import last_box, read


@pytest.mark.parametrize(
    ("response", "answer", "certainty"),
    [
        ("Answer: Paris\nCertainty: 90", "Paris", 90),
        ("ANSWER: C", "C", None),
        ("**Answer:** **C**\n**Certainty:** 85%", "C", 85),
        ("(C)", "C", None),
        ("Answer: [Ruby Motors]\nCertainty: [70]", "Ruby Motors", 70),
        ("Bell-Shaped Certainty: 100", "Bell-Shaped", 100),
        ("Pulsar: 90", "Pulsar", 90),
        ("Pulsar\n90", "Pulsar", 90),
        ("Answer: Rome\nNo, wait.\nAnswer: Oslo.\nCertainty: 5", "Oslo", 5),
        ("Answer:\nOslo\nCertainty: 250", "Oslo", None),
        ("The answer is Oslo.", "Oslo", None),
        ("Certainty: 100", "", 100),
        ("", "", None),
        ('<think>Write "Answer: X", "Certainty: 1".</think>\nAnswer: Y\nCertainty: 2', "Y", 2),
        ("<|channel>thought\nAnswer: X<channel|>Answer: Y", "Y", None),
    ],
)
def test_the_forms_that_models_write(response, answer, certainty):
    reading = read(response, stopped=True)
    assert (reading.answer, reading.certainty) == (answer, certainty)
    assert response[reading.text.start : reading.text.stop] == answer


@pytest.mark.parametrize("answer", ["-2", "1984", "Apollo 11", "3:1", "Washington, D.C.", "90"])
@pytest.mark.parametrize("form", ["{}", "Answer: {}", "Answer: {}\nCertainty: 80"])
def test_answers_that_look_like_decoration_survive(answer, form):
    assert read(form.format(answer), stopped=True).answer == answer


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        (r"So \boxed{3}, or rather $\boxed{\frac{1}{2}}$.", r"\frac{1}{2}"),
        ("Answer: $(1, 2)$\nCertainty: 9", "(1, 2)"),
        ("Answer: [0, 1]", "[0, 1]"),
        ("First add.\nThen halve.\n12", "12"),
        ("Answer: The minimum value of $f(x)$ is $-10$.", "-10"),
        ("The solution is $x = 1.$", "x = 1"),
        ("Thus:\n\\[\nk = 22\n\\]\n\nCertainty: 100", "k = 22"),
        ("Certainty: 80\n\nAdd them.\nSo it is \\boxed{5}.\n\nCertainty: 80", "5"),
        ("Answer: We solve:\n\\[ 2x = 11 \\]\n\\[ x = 5.5 \\]\nCertainty: 9", "x = 5.5"),
        ("Answer: Halve the 18 first. That leaves 9 tiles. The certainty is 75.", "9"),
        ("Answer: We try it out.\nThe minimum is \\(16\\), which occurs at \\(x = 8\\).", "16"),
        ("Answer: The sum is 12.\nWe added up 5 and 7.", "12"),
        ("Answer: 12 square feet\nWe multiplied 3 by 4.", "12 square feet"),
        ("Answer: Pam pays $10$ more dollars than Susan.", "10"),
        ("Answer: Each costs $0.75, which makes $36.", "36"),
        ("The answer is 5 because we took away 3.", "5"),
        ("Thus:\n$$\n22\n$$.", "22"),
        ("Answer:\n\\[\n2\\sqrt{3}\n\\]", r"2\sqrt{3}"),
    ],
)
def test_mathematical_answers(response, answer):
    assert read(response, stopped=True, maths=True).answer == answer


def test_an_answer_may_follow_its_certainty():
    reading = read("Certainty: 80\n\nOslo", stopped=True)
    assert (reading.answer, reading.certainty) == ("Oslo", 80)
    assert read("Certainty: 80\n\n", stopped=True).answer == ""
    assert read("Answer:\nCertainty: 0\nSorry about that.", stopped=True).answer == ""


def test_the_span_runs_from_the_end_of_thinking_to_the_certainty_label():
    response = "<think>Hm.</think>\nAnswer: Oslo\nCertainty: 9"
    span = read(response, stopped=True).span
    assert response[span.start : span.stop] == "</think>\nAnswer: Oslo\n"


@pytest.mark.parametrize(
    ("response", "finished"),
    [("Answer: Os", False), ("Answer: Oslo\n", True), ("Answer: Oslo Certainty:", True)],
)
def test_a_cut_off_response_is_finished_once_its_answer_is_closed(response, finished):
    assert read(response, stopped=False).finished == finished


def test_a_certainty_that_may_be_cut_short_is_missing():
    assert read("Answer: Oslo\nCertainty: 9", stopped=False).certainty is None


@pytest.mark.parametrize(
    ("response", "opened"), [("<think>Answer: X\n", False), ("Answer: X\n", True)]
)
def test_thinking_that_quotes_the_format_is_no_answer(response, opened):
    reading = read(response, stopped=False, opened=opened)
    assert reading.thinking and not reading.finished and not reading.answer


@pytest.mark.parametrize(
    ("text", "content"), [(r"\boxed{\{1\}} $", r"\{1\}"), (r"is $\boxed 7$.", "7")]
)
def test_the_last_box(text, content):
    box = last_box(text)
    assert text[box.start : box.stop] == content


def test_any_response_gives_an_answer_inside_its_span():
    rng = random.Random(0)
    parts = r"Answer:|Certainty:|<think>|</think>|\boxed{|}|**|$|(|)|.|: | is | |7|90|é".split("|")
    for _ in range(3000):
        response = "".join(rng.choices([*parts, "\n"], k=rng.randrange(12)))
        reading = read(response, rng.random() < 0.5, maths=rng.random() < 0.5)
        assert response[reading.text.start : reading.text.stop] == reading.answer
        assert set(reading.text) <= set(reading.span), response
