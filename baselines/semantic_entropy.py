"""Semantic entropy: how many different things the model means when it answers ten times."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

from headentropy.chat import Prompt
from headentropy.engine.taps import Request
from headentropy.methods import Bench, Exchange, Extra, mean_score
from headentropy.records import HeadEntropyError
from headentropy.tasks.loading import digest

if TYPE_CHECKING:
    import torch

SAMPLES = 10
JUDGE = "facebook/bart-large-mnli"
PAIRS_AT_ONCE = 32
Entails = Callable[[list[tuple[str, str]]], list[bool]]  # of (premise, hypothesis) pairs


def semantic_entropy(bench: Bench, exchanges: Sequence[Exchange]) -> list[float]:
    # First, so that a missing judge wastes no samples.
    entails = entailment(bench.engine.device, bench.engine.model.dtype)
    said = sample(bench, exchanges)
    sizes = cluster_sizes([exchange.question.text for exchange in exchanges], said, entails)
    return [-sum(n / SAMPLES * math.log(n / SAMPLES) for n in own) for own in sizes]


def sample(bench: Bench, exchanges: Sequence[Exchange]) -> list[list[str]]:
    """The answers of `SAMPLES` responses to each stored prompt, at temperature 1."""
    requests = [
        Request(
            e.prompt_ids,
            min(bench.max_new_tokens, (bench.engine.context or 1 << 30) - len(e.prompt_ids)),
            temperature=1.0,
            seed=int(digest(e.question.id, draw), 16),
        )
        for e in exchanges
        for draw in range(SAMPLES)
    ]
    said = [[""] * SAMPLES for _ in exchanges]
    for capture in bench.engine.run(requests):
        number, draw = divmod(capture.index, SAMPLES)
        prompt = Prompt(exchanges[number].prompt_ids, range(0), bench.chat.opened)
        reply = bench.chat.reply(prompt, capture.response, capture.stopped, bench.task.maths)
        said[number][draw] = reply.reading.answer
    return said


def cluster_sizes(questions: list[str], said: list[list[str]], entails: Entails) -> list[list[int]]:
    """An answer joins the first cluster whose first answer it entails and is entailed by.

    Each round opens a cluster for every question, so that the judge gets large batches.
    A response without an answer agrees with no other.
    """
    sizes = [[1] * answers.count("") for answers in said]
    left = [Counter(filter(None, answers)) for answers in said]
    while firsts := {n: next(iter(counts)) for n, counts in enumerate(left) if counts}:
        for n, first in firsts.items():
            sizes[n].append(left[n].pop(first))
        joining = [(n, answer) for n in firsts for answer in left[n]]
        for backwards in (False, True):
            pairs = [(f"{questions[n]} {firsts[n]}", f"{questions[n]} {a}") for n, a in joining]
            verdicts = entails([(b, a) if backwards else (a, b) for a, b in pairs])
            joining = [item for item, entailed in zip(joining, verdicts, strict=True) if entailed]
        for n, answer in joining:
            sizes[n][-1] += left[n].pop(answer)
    return sizes


@lru_cache(maxsize=1)
def entailment(device: torch.device, dtype: torch.dtype) -> Entails:
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(JUDGE, truncation_side="left")  # answers end it
        model = AutoModelForSequenceClassification.from_pretrained(JUDGE, dtype=dtype).to(device)
    except OSError as error:
        raise HeadEntropyError(f"semantic entropy needs the model {JUDGE}: {error}") from error

    @torch.inference_mode()
    def entails(pairs: list[tuple[str, str]]) -> list[bool]:
        verdicts: dict[tuple[str, str], int] = {}
        ordered = sorted(pairs, key=lambda pair: len("".join(pair)))  # for little padding
        for start in range(0, len(ordered), PAIRS_AT_ONCE):
            batch = ordered[start : start + PAIRS_AT_ONCE]
            inputs = tokenizer(
                batch, padding=True, truncation=True, split_special_tokens=True, return_tensors="pt"
            )
            labels = model(**inputs.to(device)).logits.argmax(-1).tolist()
            verdicts |= dict(zip(batch, labels, strict=True))
        return [model.config.id2label[verdicts[pair]] == "entailment" for pair in pairs]

    return entails


FEATURES = [Extra("semantic_entropy", semantic_entropy)]
METHODS = [mean_score("semantic_entropy", "semantic_entropy", sign=-1)]
