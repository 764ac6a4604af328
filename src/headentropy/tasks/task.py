"""What a dataset declares, and the prompt that all datasets share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any

from headentropy.answers import Reading
from headentropy.free_form import states
from headentropy.grading import exact_match, token_f1
from headentropy.maths import Undecided
from headentropy.records import Question

SPLITS = ("train", "validation")
Row = Mapping[str, Any]


@dataclass(frozen=True)
class Task:
    key: str
    title: str
    hub: str
    request: str  # the system prompt's first sentence
    question: Callable[[Row], Question | None]  # None leaves the row out; an empty id gets a hash
    form: str = "the answer"
    configs: tuple[str | None, ...] = (None,)
    validation: str = "validation"  # the Hub's name for the evaluation split
    judge: Callable[[str, Question], bool] | None = None  # by default, match the references
    label: str = "Question"  # stands before the question, unless it is empty
    maths: bool = False
    max_new_tokens: int = 768
    target_only: bool = False  # the paper tests probes on it, and trains none
    leaves_out: str = ""  # which rows `question` leaves out, for the message that counts them
    instructions: str | None = None  # a whole system prompt, in place of `request` and `form`
    rule: str = "exact"  # how answers are graded by default

    @property
    def system(self) -> str:
        if self.instructions is not None:
            return self.instructions
        return (
            f'{self.request} Write "Answer:" and {self.form}. '
            'On the next line, write "Certainty:" and a number from 0 to 100.'
        )

    def message(self, question: Question) -> tuple[str, int]:
        """The user's turn, and the character at which the question follows its context."""
        context = f"{question.context}\n\n" if question.context else ""
        options = zip(ascii_uppercase, question.options, strict=False)
        asked = f"{self.label}: {question.text}" if self.label else question.text
        lines = [asked, *(f"{a}. {text}" for a, text in options)]
        return context + "\n".join(lines), len(context)

    def label_of(self, response: str, reading: Reading, question: Question) -> bool | None:
        """The question's own label if it brings one, and else the grade of the response."""
        if question.correct is not None:
            return question.correct
        whole = self.rule == "free_form" and not reading.labelled  # it may come in any sentence
        return self.grade(response[reading.span.start :] if whole else reading.answer, question)

    def grade(self, answer: str, question: Question, rule: str | None = None) -> bool | None:
        """None when the judge ran out of time. A `rule` is for tasks without a judge."""
        rule = rule or self.rule
        try:
            if self.judge:
                return self.judge(answer, question)
            if rule == "free_form":
                return states(answer, question.references, question.text)
        except Undecided:
            return None
        if rule == "f1":
            return token_f1(answer, question.references) > 0.5
        return exact_match(answer, question.references)


def text(value: Any) -> str:
    """A field as text. A spreadsheet may have turned an answer into a number."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError(f"expected text and found {value!r:.60}")
    return str(value).strip()
