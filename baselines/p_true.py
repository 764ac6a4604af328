"""P(True): the model is shown its own answer, and asked whether it is true."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from headentropy.chat import Chat
from headentropy.engine.taps import LogitTap, Request
from headentropy.methods import Bench, Exchange, Extra, mean_score

if TYPE_CHECKING:
    from torch import Tensor

SYSTEM = "You judge whether a proposed answer is correct. Reply with one word: True or False."


def p_true(bench: Bench, exchanges: Sequence[Exchange]) -> list[float | None]:
    """The probability that the reply starts with "true", given that it starts with a verdict."""
    chat = Chat(bench.chat.tokenizer, SYSTEM, thinking=False)
    true, false = (_first_tokens(chat, word) for word in ("True", "False"))
    true, false = true - false, false - true  # a lone space starts both

    def read(logprobs: Tensor, _: Tensor) -> Tensor:
        return (logprobs[:, [*true]].logsumexp(1) - logprobs[:, [*false]].logsumexp(1)).sigmoid()

    asked: dict[int, Request] = {}
    for number, exchange in enumerate(exchanges):
        message, _ = bench.task.message(exchange.question)
        prompt = chat.prompt(f"{message}\nProposed answer: {exchange.answer}\nTrue or False?")
        ids = chat.place(prompt, "")[0].ids  # some templates always open a thinking block
        if exchange.answer and len(ids) < (bench.engine.context or len(ids) + 1):
            asked[number] = Request(ids, max_new_tokens=1)
    values: list[float | None] = [None] * len(exchanges)
    tap, numbers = LogitTap(read), list(asked)
    for capture in bench.engine.run(list(asked.values()), [tap]):
        values[numbers[capture.index]] = float(capture.values[tap][0])
    return values


def _first_tokens(chat: Chat, word: str) -> set[int]:
    forms = (space + form for space in ("", " ") for form in (word, word.lower()))
    return {chat.backend.encode(form, add_special_tokens=False).ids[0] for form in forms}


FEATURES = [Extra("p_true", p_true)]
METHODS = [mean_score("p_true", "p_true", probability=True)]
