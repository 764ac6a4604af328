"""Checks what a caller hands to `Scorer`, and brings it into one form."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from headentropy.records import MOST_CHARACTERS, HeadEntropyError, Question

Messages = Sequence[Mapping[str, Any]]
Questions = Iterable[str | Messages] | Messages
Answers = Iterable[str | Iterable[int]]


@dataclass(frozen=True)
class Item:
    question: Question
    earlier: tuple[dict[str, str], ...] = ()  # the messages before the question
    ids: list[int] | None = None  # of an answer that is not given as text


def items(
    questions: Questions, answers: Answers | None = None, contexts: Iterable[str] | None = None
) -> list[Item]:
    """One question, or one conversation, may stand without a list around it."""
    asked = _listed("questions", questions)
    if asked and all(isinstance(message, Mapping) for message in asked):
        asked = [asked]
    said, read = (
        _aligned("answers", answers, len(asked)),
        _aligned("contexts", contexts, len(asked)),
    )
    found = []
    for number, (question, answer, context) in enumerate(zip(asked, said, read, strict=True)):
        try:
            item = _item(question, context or "")
            found.append(item if answers is None else _answered(item, answer))
        except (TypeError, ValueError) as error:
            raise HeadEntropyError(f"item {number}: {error}") from None
    return found


def labelled(found: Sequence[Item], references: Any, correct: Any) -> list[Item]:
    """The items with what judges them. Each needs one of the two."""
    right, labels = (
        _aligned("references", references, len(found)),
        _aligned("labels", correct, len(found)),
    )
    result = []
    for number, (item, gold, label) in enumerate(zip(found, right, labels, strict=True)):
        golds = tuple(map(str, _listed("references", () if gold is None else gold)))
        if label not in (None, True, False) or (label is None and not any(golds)):
            raise HeadEntropyError(f"item {number} needs references, or True or False as `correct`")
        if label is not None and item.question.answer is None and item.ids is None:
            raise HeadEntropyError("`correct` labels given answers: pass those too")
        verdict = None if label is None else bool(label)
        result.append(
            replace(item, question=replace(item.question, references=golds, correct=verdict))
        )
    return result


def _aligned(name: str, values: Any, count: int) -> list[Any]:
    """A value for each of `count` questions."""
    listed = [None] * count if values is None else _listed(name, values)
    if len(listed) != count:
        raise HeadEntropyError(f"{count} questions need as many {name}, not {len(listed)}")
    return listed


def _listed(name: str, values: Any) -> list[Any]:
    if isinstance(values, str | Mapping):
        return [values]
    if not isinstance(values, Iterable):
        raise HeadEntropyError(f"{name} must be a list, not {values!r:.60}")
    return list(values)


def _item(question: Any, context: Any) -> Item:
    if isinstance(question, str):
        question = [{"role": "user", "content": question}]
    if not isinstance(question, Iterable) or not all(
        isinstance(m, Mapping) and {"role", "content"} <= m.keys() for m in question
    ):
        raise TypeError(f"a question is text, or messages with role and content: {question!r:.60}")
    messages = [{"role": _text(m["role"]), "content": _text(m["content"])} for m in question]
    if not messages or messages[-1]["role"] != "user":
        raise ValueError("the last message must be the user's; give an answer to `score`")
    if unknown := {m["role"] for m in messages} - {"system", "user", "assistant", "tool"}:
        raise ValueError(f"{min(unknown)!r:.60} is none of system, user, assistant and tool")
    text = messages.pop()["content"].strip()
    return Item(Question("", text, (), _text(context).strip()), tuple(messages))


def _answered(item: Item, answer: Any) -> Item:
    if answer is None or isinstance(answer, str):
        return replace(item, question=replace(item.question, answer=_text(answer or "").strip()))
    try:
        if isinstance(answer, bytes):
            raise TypeError
        return replace(item, ids=list(map(operator.index, answer)))
    except TypeError:
        raise TypeError(f"an answer is text or a list of token ids: {answer!r:.60}") from None


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"expected text and found {value!r:.60}")
    if len(value) > MOST_CHARACTERS:
        raise ValueError(f"over the limit of {MOST_CHARACTERS:,} characters")
    return value.encode().decode()  # half a character is refused
