"""Deciding whether an answer is correct."""

from concurrent.futures import ThreadPoolExecutor

import math_verify
import pytest

from headentropy import maths
from headentropy.grading import exact_match, token_f1
from headentropy.records import HeadEntropyError, Question
from headentropy.tasks import get_task


@pytest.mark.parametrize(
    ("answer", "reference", "right"),
    [
        ("the U.S.A.", "USA", True),
        ("Beyonce", "Beyoncé", True),
        ("1,000", "1000", True),
        ("Bell-Shaped", "bell shaped", True),
        ("%", "%", True),
        ("not Mark Twain", "Mark Twain", False),
        ("", "The", False),
        ("2", "-2", False),
        ("31", "3.1", False),
        ("C", "C++", False),
        ("vitamin", "vitamin A", False),
    ],
)
def test_exact_match(answer, reference, right):
    assert exact_match(answer, ["something else", reference]) == right


def test_f1_takes_the_best_reference():
    assert token_f1("Desmond Tutu", ["Tutu", "Desmond Mpilo Tutu"]) == pytest.approx(0.8)
    assert token_f1("", ["Tutu"]) == 0


@pytest.mark.parametrize(
    ("answer", "reference", "right"),
    [
        ("0.5", r"\frac{1}{2}", True),
        (r"\sqrt{12}", r"2\sqrt{3}", True),
        ("x = 1", "1", True),
        ("East", r"\text{east}", True),
        ("52", "52_8", True),
        ("5 + 6√2", r"5+6\sqrt{2}", True),
        ("√(3(1 + 3))", r"2\sqrt{3}", True),
        ("√3/2", r"\frac{\sqrt{3}}{2}", True),
        ("∛2", r"\sqrt[3]{2}", True),
        ("x¹⁰ + x**2 + 2⁻¹", r"x^{10}+x^2+\frac12", True),
        ("2·3", "6", True),
        ("30°", r"30^\circ", True),
        ("3pi", r"3\pi", True),
        ("(-∞, 2) ∪ (3, ∞)", r"(-\infty,2)\cup(3,\infty)", True),
        ("1½", r"\frac{3}{2}", True),
        ("1 1/2", r"1\frac{1}{2}", True),
        ("1 1/2", "11/2", False),
        (r"\det (\mathbf{A} \mathbf{B}) = -20", "-20", True),
        ("6 matches", "6", True),
        ("3 fifths", "3", False),
        ("x = 1 or x = 2", "2", False),
        ("x <= 2", "2", False),
        ("2√3", "2", False),
        ("3²", "32", False),
        ("2", r"2\sqrt{3}", False),
        (r"2\sqrt{3}", "2", False),
        ("seat", r"\text{east}", False),
        ("52_9", "52_8", False),
        ("3 or maybe 4", "4", False),
        ("(2, 1)", "(1, 2)", False),
        ("", "0", False),
    ],
)
def test_mathematical_equality(answer, reference, right):
    assert maths.equal(answer, reference) == right


def test_a_timeout_is_not_a_wrong_answer(monkeypatch):
    def slow(*_, **__):
        raise math_verify.errors.TimeoutException

    monkeypatch.setattr(math_verify, "verify", slow)
    assert get_task("mathqa").grade("1+1", Question("", "", ("2",))) is None


def test_grading_mathematics_off_the_main_thread_is_refused():
    with ThreadPoolExecutor() as pool, pytest.raises(HeadEntropyError, match="main thread"):
        pool.submit(maths.equal, "1+1", "2").result()


@pytest.mark.parametrize(
    ("answer", "right"),
    [
        *((a, True) for a in ("B", "b)", "Option B", ">5 mm", "B. >5 mm", "A. >5 mm")),
        *((a, False) for a in ("A", "<5 mm", "B. <5 mm", "Both", "")),
    ],
)
def test_a_choice_by_letter_or_text_or_both(answer, right):
    question = Question("", "", (">5 mm",), options=("<5 mm", ">5 mm", "Both", "Neither"))
    assert get_task("indqa").grade(answer, question) == right


@pytest.mark.parametrize(
    ("answer", "right"),
    [
        ("Supported", True),
        ("not supported", False),
        ("SUPPORTS, REFUTES or NOT ENOUGH INFO", False),
    ],
)
def test_a_verdict(answer, right):
    assert get_task("feverqa").grade(answer, Question("", "", ("SUPPORTS",))) == right
