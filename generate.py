"""Stage 1: questions in, a run folder of answers and features out, from one pass of the model.

python generate.py --dataset tqa --model HuggingFaceTB/SmolLM2-360M-Instruct --limit 500
"""

if __name__ == "__main__":  # before the imports below, so that --help need not wait for torch
    import sys

    from headentropy.commands.main import main

    sys.exit(main(["generate", *sys.argv[1:]]))

import logging
from collections.abc import Iterator, Sequence
from functools import cached_property
from importlib.metadata import version
from typing import Any

from tqdm import tqdm

from headentropy import store
from headentropy.catalogue import select_features
from headentropy.chat import Chat, Prompt
from headentropy.engine import devices, loading
from headentropy.engine.core import Engine
from headentropy.engine.taps import Capture, Request
from headentropy.job import TRAINING_ROWS, Job
from headentropy.model_names import short_name
from headentropy.records import Question
from headentropy.tasks import get_task
from headentropy.tasks.loading import digest, fingerprint

LIBRARIES = ("headentropy", "torch", "transformers", "tokenizers")
log = logging.getLogger("headentropy.generate")


class Generator:
    """One model at one job. The weights are loaded only if there is a question left to answer."""

    def __init__(self, job: Job, model: str) -> None:
        self.job, self.task = job, get_task(job.dataset)
        self.features = select_features(job.features)
        self.checkpoint = loading.find(model, job.revision)
        self.chat = Chat(self.checkpoint.tokenizer, self.task.system, not job.no_thinking)
        self.device = devices.pick_device(job.device)
        self.dtype = job.dtype or devices.default_dtype(self.device)
        self.budget = job.max_new_tokens or self.task.max_new_tokens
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
            "features": [feature.name for feature in self.features],
            "data": fingerprint(questions),
        }

    def fill(self, split: str, questions: list[Question]) -> None:
        """Answer those of the split's questions that its run folder lacks."""
        folder = store.RUNS / self.task.key / self.name / split
        settings = self.settings(questions)
        limit = self.job.limit or (TRAINING_ROWS if split == "train" else None)
        with store.locked(folder):
            store.check_settings(folder, settings)
            done = store.stored_ids(folder)
            wanted = questions[:limit]
            todo = [(index, q) for index, q in enumerate(wanted) if q.id not in done]
            rows = self.answer(todo) if todo else iter(())
            store.write_manifest(
                folder,
                settings,
                len(done) + len(todo),
                source=self.checkpoint.source,
                layers=self.checkpoint.config.get_text_config().num_hidden_layers,
                opens_thinking=self.chat.opened,
                libraries={name: version(name) for name in LIBRARIES},
            )
            if not todo:
                log.info("%s is complete, with %d rows", folder, len(done))
                return
            verdicts = store.Run(folder).column("correct")
            progress = tqdm(
                desc=str(folder),
                initial=len(done),
                total=len(done) + len(todo),
                smoothing=0,
                unit="answer",
            )
            right = sum(verdicts)
            with progress, store.Writer(folder) as writer:
                for row in rows:
                    writer.add(row)
                    right += row["correct"]
                    progress.set_postfix_str(f"accuracy {right / (progress.n + 1):.1%}", False)
                    progress.update()

    def answer(self, questions: Sequence[tuple[int, Question]]) -> Iterator[dict[str, Any]]:
        """A row for each numbered question, as it finishes. The model loads at the call."""
        prompts = [self.chat.prompt(*self.task.message(question)) for _, question in questions]
        requests = [self.request(q, p) for (_, q), p in zip(questions, prompts, strict=True)]
        captures = self.engine.run(requests, [tap for f in self.features for tap in f.taps])
        return (self.row(*questions[c.index], prompts[c.index], c) for c in captures)

    def request(self, question: Question, prompt: Prompt) -> Request:
        room = self.engine.context - len(prompt.ids) if self.engine.context else self.budget
        return Request(
            prompt.ids,
            max(min(self.budget, room), 1),
            first_row=prompt.question.start,
            temperature=self.job.temperature,
            seed=int(digest(self.job.seed, question.id), 16),
        )

    def row(
        self, index: int, question: Question, prompt: Prompt, capture: Capture
    ) -> dict[str, Any]:
        reply = self.chat.reply(prompt, capture.response, capture.stopped, self.task.maths)
        correct = self.task.grade(reply.reading.answer, question)
        row: dict[str, Any] = {
            "id": question.id,
            "index": index,
            "question": question.text,
            "options": question.options,
            "references": question.references,
            "response": reply.response,
            "answer": reply.reading.answer,
            "correct": bool(correct),
            "finished": reply.reading.finished,
            "stopped": capture.stopped,
            "parsed": reply.reading.labelled,
            "certainty": reply.reading.certainty,
            "problem": "grading timed out" if correct is None else None,
            "prompt_ids": prompt.ids,
            "response_ids": capture.response,
        }
        for name in ("question", "answer", "text"):
            span = getattr(reply.spans, name)
            row |= {f"{name}_start": span.start, f"{name}_end": span.stop}
        for feature in self.features:
            for column, pool in feature.columns.items():
                values = pool(capture, reply.spans)
                row[column] = None if values is None else values.float().flatten().cpu().numpy()
        return row
