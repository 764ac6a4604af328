"""Adds features to a stored run from its token ids, each into a subfolder of its name."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack

from headentropy import rows
from headentropy.engine.core import Engine
from headentropy.engine.server import checked_replay
from headentropy.engine.taps import Request
from headentropy.methods import Bench, Exchange, Extra, Feature
from headentropy.records import Question, Spans
from headentropy.rows import STORED_SPANS, Row
from headentropy.shards import Shard
from headentropy.store import Run, Writer, stored_ids

AT_ONCE = 128  # rows


def add_features(
    run: Run,
    shard: Shard,
    features: Sequence[Feature | Extra],
    questions: Sequence[Question],
    load: Callable[[], Bench],
) -> None:
    """One replay serves all tapped features. `load` is called only if a row lacks one."""
    own = {questions[index].id for index in run.column("index") if index in shard}
    lacking = {feature.name: own - stored_ids(run.folder / feature.name) for feature in features}
    todo = [feature for feature in features if lacking[feature.name]]
    tapped: list[Feature | Extra] = [f for f in todo if isinstance(f, Feature)]
    extras: list[list[Feature | Extra]] = [[f] for f in todo if isinstance(f, Extra)]
    for group in [tapped, *extras] if tapped else extras:
        bench, names = load(), [feature.name for feature in group]
        wanted = set().union(*(lacking[name] for name in names))
        left = (e for e in _exchanges(run, questions) if e.question.id in wanted)
        title = str(run.folder / (names[0] if len(names) == 1 else "features"))
        with ExitStack() as stack:
            bar = stack.enter_context(rows.progress(title, len(own - wanted), len(wanted)))
            writers = {name: stack.enter_context(Writer(run.folder / name)) for name in names}
            while batch := list(itertools.islice(left, AT_ONCE)):
                for key, values in _computed(run, bench, group, batch):
                    for feature in (f for f in group if key in lacking[f.name]):
                        columns = [feature.name] if isinstance(feature, Extra) else feature.columns
                        writers[feature.name].add({"id": key} | {c: values.get(c) for c in columns})
                    bar.update()


def _computed(
    run: Run, bench: Bench, group: Sequence[Feature | Extra], batch: list[Exchange]
) -> Iterator[tuple[str, Row]]:
    yield from ((e.question.id, {}) for e in batch if not e.response_ids)
    answered = [exchange for exchange in batch if exchange.response_ids]
    if isinstance(extra := group[0], Extra):
        for exchange, value in zip(answered, extra.compute(bench, answered), strict=True):
            yield exchange.question.id, {extra.name: None if value is None else [value]}
        return
    features = [feature for feature in group if isinstance(feature, Feature)]
    requests = [
        Request(e.prompt_ids, 0, e.response_ids, rows.first_row(features, e.spans.question))
        for e in answered
    ]
    served = run.manifest.get("backend") == "vllm" and batch[0].question.answer is None
    replay = checked_replay if served and not run.settings["temperature"] else Engine.run
    for capture in replay(bench.engine, requests, rows.taps(features)):
        exchange = answered[capture.index]
        yield exchange.question.id, rows.pooled(features, capture, exchange.spans)


def _exchanges(run: Run, questions: Sequence[Question]) -> Iterator[Exchange]:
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
