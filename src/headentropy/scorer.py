"""Answers questions, or scores given answers, and says how far to trust each."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from transformers import PreTrainedModel

from headentropy import arguments, rows
from headentropy.arguments import Answers, Item, Questions
from headentropy.catalogue import features_for
from headentropy.chat import Chat, Reply
from headentropy.columns import Rows
from headentropy.engine import devices, loading
from headentropy.engine.core import Engine
from headentropy.features import HEAD_ENTROPY, TRACE
from headentropy.job import Setup
from headentropy.methods import Feature
from headentropy.models import calibration, fused_probe, label_free, signals
from headentropy.models.detector import Conditions, Detector
from headentropy.records import HeadEntropyError
from headentropy.result import Result
from headentropy.tasks.own import OWN

AT_ONCE = 4096  # answers whose features are in memory
NO_QUESTION = "the question is empty"
UNSURE = "the confidence is below the detector's threshold"
PER_TOKEN = Feature(
    "per_token", (TRACE,), {"per_token": lambda c, s: c.rows(TRACE, s.answer).mean((1, 2))}
)


class Scorer:
    """One model under one prompt. The model is left as it was, and threads can share a scorer."""

    def __init__(
        self,
        model: Any,
        tokenizer: Any = None,
        *,
        system: str | None = None,
        detector: Detector | str | os.PathLike[str] | None = None,
        thinking: bool | None = None,
        max_new_tokens: int | None = None,
        revision: str | None = None,
        dtype: str | None = None,
        device: str | None = None,
        memory: float | None = None,
        progress: bool = False,
    ) -> None:
        """`model` is a key, a Hub id or a folder, or else is loaded and comes with its `tokenizer`.

        A `detector` brings its own `system`, `thinking` and `max_new_tokens`, and refuses others.
        `memory` limits the cache, in GB.
        """
        dtype = dtype and str(dtype).removeprefix("torch.")
        setup = Setup(max_new_tokens=max_new_tokens, dtype=dtype, memory=memory)
        if detector is not None and not isinstance(detector, Detector):
            detector = Detector.load(detector)
        self.detector, self.progress = detector, progress
        usual = Conditions("", OWN.system, True, "", OWN.label, OWN.maths, OWN.max_new_tokens)
        given: dict[str, Any] = {
            "system": system,
            "thinking": thinking,
            "max_new_tokens": max_new_tokens,
        }
        asked = replace(
            detector.conditions if detector else usual,
            **{name: value for name, value in given.items() if value is not None},
        )
        if detector:
            detector.check(asked)  # before the weights load
        if isinstance(model, str | os.PathLike):
            checkpoint = loading.find(os.fspath(model), revision)
            tokenizer = tokenizer or checkpoint.tokenizer
            model = checkpoint.load(devices.pick_device(device), dtype)
        elif tokenizer is None or revision or dtype or device:
            raise HeadEntropyError(
                "a loaded model needs its tokenizer, and keeps its own revision, dtype and device"
            )
        self.chat = Chat(tokenizer, asked.system, asked.thinking)
        self.engine = Engine(_unwrapped(model), self.chat.stops, setup.memory_bytes)
        self.conditions = replace(asked, weights=self.engine.weights, template=self.chat.template)
        if detector:
            detector.check(self.conditions)
        self._task = replace(OWN, label=asked.label)
        self._responder = rows.Responder(self.engine, self.chat, asked.max_new_tokens, asked.maths)
        columns = signals.columns(detector.signals) if detector else label_free.METHOD.columns
        self._features = [*features_for(["trace", *columns]), PER_TOKEN]

    def answer(
        self, questions: Questions, *, contexts: Iterable[str] | None = None
    ) -> list[Result]:
        """Generate and score in one pass. A question is text, or a list of chat messages."""
        return self.results(arguments.items(questions, None, contexts))[0]

    def score(
        self, questions: Questions, answers: Answers, *, contexts: Iterable[str] | None = None
    ) -> list[Result]:
        """Score answers from anywhere: text, or token ids that end in their stop token."""
        return self.results(arguments.items(questions, answers, contexts))[0]

    def calibrate(
        self,
        questions: Questions,
        answers: Answers | None = None,
        *,
        references: Iterable[str | Sequence[str]] | None = None,
        correct: Iterable[bool | None] | None = None,
        contexts: Iterable[str] | None = None,
        max_error: float = 0.1,
        level: float = 0.95,
    ) -> Detector:
        """A detector that, with the chance `level`, lets at most `max_error` of what it accepts be
        wrong. `correct` labels the given `answers`; other answers are graded by `references`.
        """
        items = arguments.labelled(
            arguments.items(questions, answers, contexts), references, correct
        )
        for item in items:
            self._check_plain(item)
        calibration.check_questions((item.question for item in items), max_error, level)
        with rows.progress("answers", 0, len(items), self.progress) as bar:
            done = self._respond(items, features_for(signals.columns(fused_probe.SIGNALS)), bar)
        table = self._table(done)
        labels = np.array([bool(x) for x in self._labels(items, done)])
        sound, name = rows.sound(table), self.engine.name
        return calibration.calibrate(table, labels, sound, name, self.conditions, max_error, level)

    def results(self, items: Sequence[Item]) -> tuple[list[Result], list[bool | None]]:
        """With the grade of each item that has references."""
        for item in items if self.detector else ():
            self._check_plain(item)
        results: list[Result] = []
        labels: list[bool | None] = []
        with rows.progress("answers", 0, len(items), self.progress) as bar:
            for batch in (items[n : n + AT_ONCE] for n in range(0, len(items), AT_ONCE)):
                done = self._respond(batch, self._features, bar)
                table = self._table(done)
                rate = self.detector.probabilities if self.detector else label_free.METHOD.read
                scores = HEAD_ENTROPY.read(table), rate(table), rows.flaws(table)
                results += map(self._result, batch, done, *scores)
                labels += self._labels(batch, done)
        return results, labels

    def _check_plain(self, item: Item) -> None:
        if item.earlier not in ((), ({"role": "system", "content": self.chat.system},)):
            raise HeadEntropyError(
                "a detector holds for one question under one system prompt, and these messages "
                "have another prompt or earlier turns"
            )

    def _respond(
        self, items: Sequence[Item], features: list[Feature], bar: Any
    ) -> list[tuple[Reply, rows.Row]]:
        done = {}
        for number, reply, row in self._responder.respond(map(self._turn, items), features):
            done[number] = reply, row
            bar.update()
        return [done[number] for number in range(len(items))]

    def _turn(self, item: Item) -> rows.Turn:
        message, start = self._task.message(item.question)
        if item.earlier:
            prompt = self.chat.conversation(
                [*item.earlier, {"role": "user", "content": message}], start
            )
        else:
            prompt = self.chat.prompt(message, start)
        if not item.question.text:
            return rows.Turn(prompt, [])
        if item.question.answer is not None:
            return self._responder.given(prompt, item.question.answer)
        return rows.Turn(prompt, item.ids)

    def _table(self, done: list[tuple[Reply, rows.Row]]) -> Rows:
        return Rows([row for _, row in done], layers=self.engine.layers)

    def _labels(
        self, items: Sequence[Item], done: list[tuple[Reply, rows.Row]]
    ) -> list[bool | None]:
        return [
            self._task.label_of(reply.response, reply.reading, item.question)
            if item.question.references or item.question.correct is not None
            else None
            for item, (reply, _) in zip(items, done, strict=True)
        ]

    def _result(
        self,
        item: Item,
        done: tuple[Reply, rows.Row],
        head_entropy: float,
        confidence: float,
        flaw: str | None,
    ) -> Result:
        reply, row = done
        reason = flaw if item.question.text else NO_QUESTION
        if reason:
            confidence = 0.0 if self.detector else -np.inf
        elif self.detector and confidence < self.detector.threshold:
            reason = UNSURE
        span, none = reply.spans.answer, np.empty(0, np.float32)
        ids = [*row["prompt_ids"], *row["response_ids"]]
        return Result(
            question=item.question.text,
            answer=row["answer"],
            head_entropy=float(head_entropy),
            confidence=float(confidence),
            abstain=reason is not None,
            reason=reason,
            calibrated=self.detector is not None,
            response=row["response"],
            response_ids=row["response_ids"],
            prompt_ids=row["prompt_ids"],
            answer_span=span,
            tokens=self.chat.pieces(ids[span.start : span.stop]),
            per_token=row["per_token"] if span else none,
            per_head=(row["trace"] if span else none).reshape(self.engine.layers, -1),
        )


def _unwrapped(model: Any) -> PreTrainedModel:
    """The transformers model inside torch.compile's or PEFT's wrapper. LoRA lies in its layers."""
    model = getattr(model, "_orig_mod", model)
    if hasattr(model, "active_peft_config"):
        config = model.active_peft_config
        if config.is_prompt_learning or getattr(config, "alora_invocation_tokens", None):
            raise HeadEntropyError(
                "this adapter acts on the prompt, and only plain LoRA can be scored"
            )
        model = model.get_base_model()
    if not isinstance(model, PreTrainedModel) or not model.can_generate():
        raise HeadEntropyError(
            f"{type(model).__name__} is no causal language model of transformers"
        )
    return model
