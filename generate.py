"""Stage 1: questions in, a run folder of answers and features out, from one pass of the model.

python generate.py --dataset tqa --model HuggingFaceTB/SmolLM2-360M-Instruct --limit 500
"""

if __name__ == "__main__":  # before the imports below, so that --help need not wait for torch
    import sys

    from headentropy.commands.main import main

    sys.exit(main(["generate", *sys.argv[1:]]))

import logging
import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from importlib.metadata import version
from typing import Any

from headentropy import claims, rows, store
from headentropy.additions import add_features
from headentropy.catalogue import select_features
from headentropy.chat import Chat
from headentropy.engine import devices, loading
from headentropy.engine.core import Engine
from headentropy.engine.server import Server
from headentropy.job import TRAINING_ROWS, Job
from headentropy.methods import Bench, Feature
from headentropy.model_names import short_name
from headentropy.records import Question
from headentropy.shards import find_shard
from headentropy.tasks.loading import digest, fingerprint
from headentropy.tasks.own import job_task

LIBRARIES = ("headentropy", "torch", "transformers", "tokenizers")
log = logging.getLogger("headentropy.generate")


class Generator:
    """One model at one job. The weights are loaded only if there is work left for them."""

    def __init__(self, job: Job, model: str) -> None:
        self.job, self.task = job, job_task(job)
        self.shard = find_shard(job.shard, os.environ)
        self.asked = select_features(job.features)
        # The others would slow the generating pass down, and are added after it.
        self.features = [f for f in self.asked if isinstance(f, Feature) and f.reach != "prompt"]
        self.checkpoint = loading.find(model, job.revision)
        self.chat = Chat(self.checkpoint.tokenizer, self.task.system, not job.no_thinking)
        self.device = devices.pick_device(job.device)
        self.dtype = job.dtype or devices.default_dtype(self.device)
        self.budget = job.max_new_tokens or self.task.max_new_tokens
        self.name = job.name or short_name(model)

    @cached_property
    def engine(self) -> Engine:
        model = self.checkpoint.load(self.device, self.dtype)
        return Engine(model, self.chat.stops, self.job.memory_bytes)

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
            "sampler": "vllm" if self.job.temperature and self.job.server else None,
            "data": fingerprint(questions),
        }

    def fill(self, split: str, questions: list[Question]) -> None:
        """Give the split's run folder the answers and the features that this shard owes it."""
        folder = store.RUNS / self.task.key / self.name / split
        limit = self.job.limit or (TRAINING_ROWS if split == "train" else None)
        with claims.claim(
            folder,
            self.shard,
            len(questions[:limit]),
            settings=self.settings(questions),
            features=[feature.name for feature in self.features],
            source=self.checkpoint.source,
            backend=self.job.backend,
            layers=self.checkpoint.config.get_text_config().num_hidden_layers,
            chat=bool(self.checkpoint.tokenizer.chat_template),
            opens_thinking=self.chat.opened,
            libraries={name: version(name) for name in LIBRARIES},
        ) as run:

            def bench() -> Bench:
                claims.record(folder, weights=self.engine.weights)
                return Bench(self.engine, self.chat, self.task, self.budget)

            # All of a run's parts have the columns with which it began.
            own = select_features(",".join(["none", *run.manifest["features"]]))
            done, wanted = set(run.column("index")), run.manifest["rows"]
            todo = [(n, questions[n]) for n in range(wanted) if n in self.shard and n not in done]
            if todo:
                if own or not self.job.server:
                    bench()
                self._save(run, todo, [f for f in own if isinstance(f, Feature)])
            run = store.Run(folder)
            add_features(run, self.shard, [f for f in self.asked if f not in own], questions, bench)
            if len(run) >= wanted:
                log.info("%s is complete, with %d rows", folder, len(run))
            else:
                log.info("%s has shard %s, and %d of %d rows", folder, self.shard, len(run), wanted)

    def answer(
        self, questions: Sequence[tuple[int, Question]], features: Sequence[Feature]
    ) -> Iterator[rows.Row]:
        """A row for each numbered question, as it finishes."""
        job, task = self.job, self.task
        backend: rows.Backend
        if job.server and questions[0][1].answer is None:
            stops = self.chat.stops
            backend = Server(job.server, self.checkpoint, stops, lambda: self.engine, job.timeout)
        else:
            backend = self.engine
        responder = rows.Responder(backend, self.chat, self.budget, task.maths, job.temperature)

        def turn(question: Question) -> rows.Turn:
            prompt = self.chat.prompt(*task.message(question))
            if question.answer is not None:
                return responder.given(prompt, question.answer)
            return rows.Turn(prompt, seed=int(digest(job.seed, question.id), 16))

        for number, reply, row in responder.respond((turn(q) for _, q in questions), features):
            index, question = questions[number]
            correct = task.label_of(reply.response, reply.reading, question)
            yield {
                "id": question.id,
                "index": index,
                "question": question.text,
                "options": question.options,
                "references": question.references,
                "correct": bool(correct),
                **row,
                "problem": rows.UNGRADED if correct is None else row["problem"],
            }

    def _save(self, run: store.Run, todo: list[tuple[int, Question]], own: list[Feature]) -> None:
        pairs = zip(run.column("index"), run.column("correct"), strict=True)
        verdicts = [correct for index, correct in pairs if index in self.shard]
        right = sum(verdicts)
        bar = rows.progress(str(run.folder), len(verdicts), len(todo))
        with bar, store.Writer(run.folder) as writer:
            for row in self.answer(todo, own):
                writer.add(row)
                right += row["correct"]
                bar.set_postfix_str(f"accuracy {right / (bar.n + 1):.1%}", refresh=False)
                bar.update()
