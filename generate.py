"""Stage 1: questions in, a run folder of answers and features out, from one pass of the model.

python generate.py --dataset tqa --model HuggingFaceTB/SmolLM2-360M-Instruct --limit 500
"""

if __name__ == "__main__":  # before the imports below, so that --help need not wait for torch
    import sys

    from headentropy.commands.main import main

    sys.exit(main(["generate", *sys.argv[1:]]))

import itertools
import logging
from collections.abc import Iterator, Sequence
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tqdm import tqdm

from headentropy import rows, store
from headentropy.catalogue import select_features
from headentropy.chat import Chat, Prompt
from headentropy.engine import devices, loading
from headentropy.engine.adapt import context_length
from headentropy.engine.core import Engine
from headentropy.engine.taps import Capture, Request
from headentropy.job import TRAINING_ROWS, Job
from headentropy.methods import Bench, Exchange, Extra, Feature
from headentropy.model_names import short_name
from headentropy.records import Question
from headentropy.tasks import get_task
from headentropy.tasks.loading import digest, fingerprint

LIBRARIES = ("headentropy", "torch", "transformers", "tokenizers")
ADDED_AT_ONCE = 128  # rows, when a feature is added to a stored run
Row = dict[str, Any]
log = logging.getLogger("headentropy.generate")


class Generator:
    """One model at one job. The weights are loaded only if there is work left to do."""

    def __init__(self, job: Job, model: str) -> None:
        self.job, self.task = job, get_task(job.dataset)
        self.asked = select_features(job.features)
        # The others would slow the generating pass down, and are added after it.
        self.features = [f for f in self.asked if isinstance(f, Feature) and f.reach != "prompt"]
        self.checkpoint = loading.find(model, job.revision)
        self.chat = Chat(self.checkpoint.tokenizer, self.task.system, not job.no_thinking)
        self.device = devices.pick_device(job.device)
        self.dtype = job.dtype or devices.default_dtype(self.device)
        self.budget = job.max_new_tokens or self.task.max_new_tokens
        self.context = context_length(self.checkpoint.config)
        self.name = job.name or short_name(model)

    @cached_property
    def engine(self) -> Engine:
        memory = int(self.job.memory * 1e9) if self.job.memory else None
        return Engine(self.checkpoint.load(self.device, self.dtype), self.chat.stops, memory)

    def settings(self, questions: list[Question]) -> dict[str, Any]:
        """All that decides a run's rows."""
        return {
            "model": "a folder" if self.checkpoint.local else self.checkpoint.source,
            "revision": self.checkpoint.revision,
            "dtype": self.dtype,
            "thinking": not self.job.no_thinking,
            "prompt": self.task.system,
            "template": self.chat.template,
            "max_new_tokens": self.budget,
            "temperature": self.job.temperature,
            "seed": self.job.seed if self.job.temperature else None,
            "data": fingerprint(questions),
        }

    def fill(self, split: str, questions: list[Question]) -> None:
        """Give the split's run folder the answers and the features that it lacks."""
        folder = store.RUNS / self.task.key / self.name / split
        settings = self.settings(questions)
        limit = self.job.limit or (TRAINING_ROWS if split == "train" else None)
        with store.locked(folder):
            store.check_settings(folder, settings)
            done = store.stored_ids(folder)
            todo = [(index, q) for index, q in enumerate(questions[:limit]) if q.id not in done]
            weights = self.engine.weights if todo else None  # if it cannot run: no manifest
            store.write_manifest(
                folder,
                settings,
                len(done) + len(todo),
                features=[feature.name for feature in self.features],
                source=self.checkpoint.source,
                weights=weights,
                layers=self.checkpoint.config.get_text_config().num_hidden_layers,
                chat=bool(self.checkpoint.tokenizer.chat_template),
                opens_thinking=self.chat.opened,
                libraries={name: version(name) for name in LIBRARIES},
            )
            # All of a run's parts have the columns with which it began.
            own = select_features(",".join(["none", *store.Run(folder).manifest["features"]]))
            if todo:
                self._save(folder, todo, [f for f in own if isinstance(f, Feature)])
            for feature in self.asked:
                if feature not in own:
                    self._add(store.Run(folder), feature, questions)
            log.info("%s is complete, with %d rows", folder, len(done) + len(todo))

    def answer(
        self, questions: Sequence[tuple[int, Question]], features: Sequence[Feature]
    ) -> Iterator[Row]:
        """A row for each numbered question, as it finishes."""
        asked, requests = [], []
        for index, question in questions:
            prompt = self.chat.prompt(*self.task.message(question))
            room = self.context - len(prompt.ids) if self.context else self.budget
            if room < 1:
                yield self._row(index, question, prompt, None, features)
                continue
            asked.append((index, question, prompt))
            request = Request(
                prompt.ids,
                min(self.budget, room),
                first_row=rows.first_row(features, prompt.question),
                temperature=self.job.temperature,
                seed=int(digest(self.job.seed, question.id), 16),
            )
            requests.append(request)
        for capture in self.engine.run(requests, rows.taps(features)):
            yield self._row(*asked[capture.index], capture, features)

    def _row(
        self,
        index: int,
        question: Question,
        prompt: Prompt,
        capture: Capture | None,
        features: Sequence[Feature],
    ) -> Row:
        ids, stopped = (capture.response, capture.stopped) if capture else ([], False)
        reply = self.chat.reply(prompt, ids, stopped, self.task.maths)
        exchange = Exchange(question, prompt.ids, ids, reply.reading.answer, reply.spans)
        correct = self.task.grade(exchange.answer, question)
        problem = rows.TOO_LONG if not capture else rows.UNGRADED if correct is None else None
        verdict = {"index": index, "correct": bool(correct), "problem": problem}
        return (
            rows.describe(exchange, reply) | verdict | rows.pooled(features, capture, reply.spans)
        )

    def _save(self, folder: Path, todo: list[tuple[int, Question]], own: list[Feature]) -> None:
        verdicts = store.Run(folder).column("correct")
        right = sum(verdicts)
        with _progress(folder, len(verdicts), len(todo)) as bar, store.Writer(folder) as writer:
            for row in self.answer(todo, own):
                writer.add(row)
                right += row["correct"]
                bar.set_postfix_str(f"accuracy {right / (bar.n + 1):.1%}", refresh=False)
                bar.update()

    def _add(self, run: store.Run, feature: Feature | Extra, questions: list[Question]) -> None:
        """Compute a feature from the stored token ids, into a subfolder of the run."""
        folder = run.folder / feature.name
        done = store.stored_ids(folder)
        if len(done) == len(run):
            return
        todo = (e for e in rows.exchanges(run, questions) if e.question.id not in done)
        with _progress(folder, len(done), len(run) - len(done)) as bar, store.Writer(folder) as out:
            while batch := list(itertools.islice(todo, ADDED_AT_ONCE)):
                for exchange, columns in self._computed(feature, batch):
                    out.add({"id": exchange.question.id, **columns})
                    bar.update()

    def _computed(
        self, feature: Feature | Extra, batch: list[Exchange]
    ) -> Iterator[tuple[Exchange, Row]]:
        answered = [exchange for exchange in batch if exchange.response_ids]
        names = [feature.name] if isinstance(feature, Extra) else feature.columns
        yield from ((e, dict.fromkeys(names)) for e in batch if not e.response_ids)
        if isinstance(feature, Extra):
            bench = Bench(self.engine, self.chat, self.task, self.budget)
            for exchange, value in zip(answered, feature.compute(bench, answered), strict=True):
                yield exchange, {feature.name: None if value is None else [value]}
            return
        requests = [
            Request(e.prompt_ids, 0, e.response_ids, rows.first_row([feature], e.spans.question))
            for e in answered
        ]
        for capture in self.engine.run(requests, feature.taps):
            exchange = answered[capture.index]
            yield exchange, rows.pooled([feature], capture, exchange.spans)


def _progress(folder: Path, done: int, left: int) -> Any:
    return tqdm(desc=str(folder), initial=done, total=done + left, smoothing=0, unit="answer")
