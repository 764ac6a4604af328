"""Between a finished response and its row in a run."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from headentropy.chat import Reply
from headentropy.engine.taps import Capture, Tap
from headentropy.methods import Exchange, Feature
from headentropy.records import Question, Spans
from headentropy.store import Run

STORED_SPANS = ("question", "answer", "text")
TOO_LONG = "the prompt is longer than the model's context"
UNGRADED = "grading timed out"


def taps(features: Iterable[Feature]) -> list[Tap]:
    return [tap for feature in features for tap in feature.taps]


def first_row(features: Iterable[Feature], question: range) -> int | None:
    """The earliest row of the prompt that one of the features needs."""
    starts = {"prompt": 0, "question": question.start}
    return min((starts[f.reach] for f in features if f.reach in starts), default=None)


def pooled(features: Iterable[Feature], capture: Capture | None, spans: Spans) -> dict[str, Any]:
    """The features' columns, which are null without a capture."""
    pools = {column: pool for feature in features for column, pool in feature.columns.items()}
    values = {column: pool(capture, spans) if capture else None for column, pool in pools.items()}
    return {c: None if x is None else x.float().flatten().cpu().numpy() for c, x in values.items()}


def describe(exchange: Exchange, reply: Reply) -> dict[str, Any]:
    """The columns that need neither a judge nor a tap."""
    question, reading = exchange.question, reply.reading
    row: dict[str, Any] = {
        "id": question.id,
        "question": question.text,
        "options": question.options,
        "references": question.references,
        "response": reply.response,
        "answer": reading.answer,
        "finished": reading.finished,
        "stopped": len(exchange.response_ids) > len(reply.spans.response),
        "parsed": reading.labelled,
        "certainty": reading.certainty,
        "prompt_ids": exchange.prompt_ids,
        "response_ids": exchange.response_ids,
    }
    for name in STORED_SPANS:
        span = getattr(reply.spans, name)
        row |= {f"{name}_start": span.start, f"{name}_end": span.stop}
    return row


def exchanges(run: Run, questions: Sequence[Question]) -> Iterator[Exchange]:
    """A run's rows as they were generated, from the `questions` that it was made of."""
    names = ("index", "prompt_ids", "response_ids", "answer", "stopped")
    bounds = (map(range, run.column(f"{s}_start"), run.column(f"{s}_end")) for s in STORED_SPANS)
    for index, prompt, response, said, stopped, question, answer, text in zip(
        *map(run.array, names), *bounds, strict=True
    ):
        whole = range(len(prompt), len(prompt) + len(response) - int(stopped))
        thinking = range(whole.start, answer.start) if said or not text else whole
        spans = Spans(question, whole, thinking, answer, text)
        yield Exchange(questions[index], prompt.tolist(), response.tolist(), said, spans)
