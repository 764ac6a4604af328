"""The plain records that every other module shares."""

from dataclasses import dataclass

ROLES = ("question", "context", "answer", "references", "correct")  # of a user's columns
MOST_CHARACTERS = 2_000_000  # of one question with its context and answer


class HeadEntropyError(Exception):
    """A problem that the user can fix. Commands print the message without a traceback."""


@dataclass(frozen=True)
class Question:
    """One item of a dataset. The model reads `context`, then `text`, then the `options`.

    A user's file may bring the `answer` to score, and say whether it is `correct`.
    """

    id: str
    text: str
    references: tuple[str, ...]
    context: str = ""
    options: tuple[str, ...] = ()
    answer: str | None = None
    correct: bool | None = None


@dataclass(frozen=True)
class Spans:
    """Where the parts of an exchange lie, as positions in `prompt_ids + response_ids`."""

    question: range
    response: range  # every generated token but the stop token
    thinking: range
    answer: range  # the paper's span: the `Answer:` label is inside, `Certainty:` is not
    text: range  # the extracted answer alone
