"""From prompts to rows: what the model responds, what is read from that, and its features."""

import sys
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from tqdm import tqdm

from headentropy.chat import Chat, Prompt, Reply
from headentropy.columns import Columns
from headentropy.engine.taps import Capture, Request, Tap
from headentropy.methods import Feature
from headentropy.ranking import Array
from headentropy.records import Spans

STORED_SPANS = ("question", "answer", "text")
TOO_LONG = "too long for the model's context"
CUT_OFF = "the response was cut off"
EMPTY = "the answer is empty"
UNGRADED = "grading timed out"
Row = dict[str, Any]


class Backend(Protocol):
    """The engine, or a server in front of it."""

    context: int | None
    stops: frozenset[int]

    def run(self, requests: Sequence[Request], taps: Iterable[Tap]) -> Iterator[Capture]: ...


@dataclass(frozen=True)
class Turn:
    prompt: Prompt
    response: Sequence[int] | None = None  # to replay; without one, the model answers
    seed: int = 0


@dataclass(frozen=True)
class Responder:
    backend: Backend
    chat: Chat
    budget: int
    maths: bool = False
    temperature: float = 0.0

    def given(self, prompt: Prompt, answer: str) -> Turn:
        """Text from elsewhere, as a reply that came to its end."""
        prompt, ids = self.chat.place(prompt, answer)
        return Turn(prompt, [*ids, *(self.chat.stops or sorted(self.backend.stops))[:1]])

    def respond(
        self, turns: Iterable[Turn], features: Sequence[Feature]
    ) -> Iterator[tuple[int, Reply, Row]]:
        """Each turn's number, reply and row, as it finishes. One that is too long is not cut."""
        asked, requests = [], []
        for number, turn in enumerate(turns):
            # As a list, a long run's ids would take ten times the memory.
            prompt = replace(turn.prompt, ids=array("i", turn.prompt.ids))
            room = (self.backend.context or 1 << 30) - len(prompt.ids)
            fits = room >= max(len(turn.response or ()), 1)
            if not fits or (turn.response is not None and not len(turn.response)):
                reply, row = self._read(prompt, None, features)
                yield number, reply, row | {"problem": None if fits else TOO_LONG}
                continue
            budget = min(self.budget, room) if turn.response is None else 0
            start, given = first_row(features, prompt.question), turn.response or ()
            requests.append(Request(prompt.ids, budget, given, start, self.temperature, turn.seed))
            asked.append((number, prompt))
        for capture in self.backend.run(requests, taps(features)):
            number, prompt = asked[capture.index]
            yield number, *self._read(prompt, capture, features)

    def _read(
        self, prompt: Prompt, capture: Capture | None, features: Sequence[Feature]
    ) -> tuple[Reply, Row]:
        ids, stopped = (capture.response, capture.stopped) if capture else ([], False)
        reply = self.chat.reply(prompt, ids, stopped, self.maths)
        row: Row = {
            "response": reply.response,
            "answer": reply.reading.answer,
            "finished": reply.reading.finished,
            "stopped": stopped,
            "parsed": reply.reading.labelled,
            "certainty": reply.reading.certainty,
            "problem": None,
            "prompt_ids": list(prompt.ids),
            "response_ids": ids,
        }
        for name in STORED_SPANS:
            span = getattr(reply.spans, name)
            row |= {f"{name}_start": span.start, f"{name}_end": span.stop}
        return reply, row | pooled(features, capture, reply.spans)


def flaws(rows: Columns) -> Iterator[str | None]:
    """Why each answer cannot be trusted whatever its scores, if it cannot."""
    names = ("problem", "response_ids", "answer", "finished", "stopped", "parsed", "certainty")
    for problem, ids, answer, finished, stopped, parsed, certainty in zip(
        *map(rows.column, names), strict=True
    ):
        # A line end closes a labelled answer, and not a reply in free form.
        closed = finished and (stopped or parsed or certainty is not None)
        if problem == TOO_LONG:
            yield TOO_LONG
        elif ids and not closed:
            yield CUT_OFF
        else:
            yield None if answer else EMPTY


def sound(rows: Columns) -> Array:
    """A mask of the answers without a flaw."""
    return np.array([not flaw for flaw in flaws(rows)])


def progress(title: str, done: int, left: int, shown: bool = True) -> Any:
    """Outside a terminal it draws seldom, to keep a job's log short."""
    return tqdm(
        desc=title,
        initial=done,
        total=done + left,
        smoothing=0,
        unit="answer",
        mininterval=0.1 if sys.stderr.isatty() else 10,
        disable=not shown,
    )


def taps(features: Iterable[Feature]) -> list[Tap]:
    return [tap for feature in features for tap in feature.taps]


def first_row(features: Iterable[Feature], question: range) -> int | None:
    """The earliest row of the prompt that one of the features needs."""
    starts = {"prompt": 0, "question": question.start}
    return min((starts[f.reach] for f in features if f.reach in starts), default=None)


def pooled(features: Iterable[Feature], capture: Capture | None, spans: Spans) -> Row:
    """The features' columns, which are null without a capture."""
    pools = {column: pool for feature in features for column, pool in feature.columns.items()}
    values = {column: pool(capture, spans) if capture else None for column, pool in pools.items()}
    # `flatten` copies: a view would keep alive the values of all that finished in the same step.
    return {c: None if x is None else x.float().cpu().numpy().flatten() for c, x in values.items()}
