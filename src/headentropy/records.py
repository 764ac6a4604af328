"""The plain records that every other module shares."""

from dataclasses import dataclass


class HeadEntropyError(Exception):
    """A problem that the user can fix. Commands print the message without a traceback."""


@dataclass(frozen=True)
class Question:
    """One item of a dataset. The model reads `context`, then `text`, then the `options`."""

    id: str
    text: str
    references: tuple[str, ...]
    context: str = ""
    options: tuple[str, ...] = ()


@dataclass(frozen=True)
class Spans:
    """Where the parts of an exchange lie, as positions in `prompt_ids + response_ids`."""

    question: range
    response: range  # every generated token but the stop token
    thinking: range
    answer: range  # the paper's span: the `Answer:` label is inside, `Certainty:` is not
    text: range  # the extracted answer alone
