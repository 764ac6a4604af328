"""MedMCQA (Pal, Umapathi and Sankarasubbu, 2022). A reply gives a letter, an option or both."""

import re

from headentropy.grading import normalise
from headentropy.records import Question
from headentropy.tasks.task import Row, Task, text

_LETTER = re.compile(r"(?:option )?[(\[]?([a-d])(?:\**[.):\]]\**(?:\s+|$)|\s+[-–(]\s*|$)", re.I)


def question(row: Row) -> Question:
    options = tuple(text(row[f"op{letter}"]) for letter in "abcd")
    if row["cop"] not in range(4):
        raise ValueError(f'"cop" must be 0 to 3, not {row["cop"]!r} (the test split has no labels)')
    references = (options[int(row["cop"])],)
    return Question(text(row.get("id") or ""), text(row["question"]), references, options=options)


def judge(answer: str, question: Question) -> bool:
    """An option's text decides where there is one, also against a letter in front of it."""
    named = _named(answer, question.options)
    if not named and (letter := _LETTER.match(answer)):
        rest = answer[letter.end() :]
        named = _named(rest, question.options) or {
            question.options["abcd".index(letter[1].lower())]
        }
    return bool(named) and named <= set(question.references)


def _named(answer: str, options: tuple[str, ...]) -> set[str]:
    # The strictest reading first: options such as "<5" and ">5" differ in punctuation alone.
    for form in (str, lambda s: "".join(s.casefold().split()).rstrip("."), normalise):
        if named := {option for option in options if answer and form(option) == form(answer)}:
            return named
    return set()


TASK = Task(
    key="indqa",
    title="MedMCQA",
    hub="openlifescienceai/medmcqa",
    request="You answer multiple-choice medical questions.",
    form="the text of the right option",
    question=question,
    judge=judge,
)
