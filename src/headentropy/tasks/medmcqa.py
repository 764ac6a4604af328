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
    letter = _LETTER.match(answer)
    texts = [answer, answer[letter.end() :]] if letter else [answer]
    # The strictest reading first: options such as "<5" and ">5" differ in punctuation alone.
    for form in (str, lambda s: "".join(s.casefold().split()).rstrip("."), normalise):
        for said in filter(None, texts):
            if named := {option for option in question.options if form(option) == form(said)}:
                return named <= set(question.references)
    return bool(letter and question.options["abcd".index(letter[1].lower())] in question.references)


TASK = Task(
    key="indqa",
    title="MedMCQA",
    hub="openlifescienceai/medmcqa",
    request="You answer multiple-choice medical questions.",
    form="the text of the right option",
    question=question,
    judge=judge,
)
