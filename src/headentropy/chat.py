"""Between text and token ids: prompts from any chat template, and spans in any tokenizer."""

import datetime
import json
import re
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from jinja2 import TemplateError
from tokenizers import Tokenizer

from headentropy import answers
from headentropy.records import HeadEntropyError, Spans

TODAY = datetime.datetime(2026, 1, 1)  # some templates print the date, and a run must resume
THINKING_BLOCK = 100  # a response that is cut off while thinking is scored on its last block
_SLOT = "{message}"
_DATE = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")


@dataclass(frozen=True)
class Prompt:
    ids: list[int]
    question: range


@dataclass(frozen=True)
class Reply:
    response: str  # without its stop token
    reading: answers.Reading
    spans: Spans


class Chat:
    """One system prompt in one model's template."""

    def __init__(self, tokenizer: Any, system: str, thinking: bool = True) -> None:
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise HeadEntropyError(f"{tokenizer.name_or_path} needs a tokenizer.json")
        self.tokenizer = tokenizer
        self.template = _render(tokenizer, system, thinking)
        self.head, _, self.tail = self.template.rpartition(_SLOT)
        self.opened = answers.opens_thinking(self.tail)
        self.backend = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        self.backend.no_truncation()
        self.backend.no_padding()
        markers = {marker for pair in answers.THINKING for marker in pair}
        self.added = self.backend.get_added_tokens_decoder()
        self.control = {i for i, t in self.added.items() if t.special or t.content in markers}
        self.stops = [] if tokenizer.eos_token_id is None else [tokenizer.eos_token_id]

    def prompt(self, message: str, question_start: int = 0) -> Prompt:
        """Whatever `message` holds stays text, also where it spells a special token."""
        text = self.head + message + self.tail
        start, stop = len(self.head), len(self.head) + len(message)
        # A template writes its own BOS; plain text gets the tokenizer's.
        encoding = self.backend.encode(text, add_special_tokens=not self.tokenizer.chat_template)
        tokens = [(*at, i) for at, i in zip(encoding.offsets, encoding.ids, strict=True)]
        if any(i in self.control and a < stop and b > start for a, b, i in tokens):
            tokens = self._as_text(text, tokens, start, stop)
        inside = [
            n for n, (a, b, _) in enumerate(tokens) if b > start + question_start and a < stop
        ]
        question = range(inside[0], inside[-1] + 1) if inside else range(len(tokens), len(tokens))
        return Prompt([i for _, _, i in tokens], question)

    def reply(
        self, prompt: Prompt, ids: Sequence[int], stopped: bool, maths: bool = False
    ) -> Reply:
        """Read the generated `ids`, and find the tokens that hold each part."""
        ids = ids[: len(ids) - stopped]
        response = self.decode(ids)
        reading = answers.read(response, stopped, self.opened, maths)
        base, counts = len(prompt.ids), range(len(ids))

        # A character can span several tokens, so boundaries come from decoding whole prefixes.
        def holding(character: int) -> int:
            if character >= len(response):
                return base + len(ids)
            return base + bisect_left(
                counts, True, key=lambda n: len(self.decode(ids[: n + 1])) > character
            )

        def completing(character: int) -> int:
            wanted = response[:character]
            return base + bisect_left(
                counts, True, key=lambda n: self.decode(ids[:n]).startswith(wanted)
            )

        whole = range(base, base + len(ids))
        if reading.thinking:
            answer = text = whole[max(len(ids) - 1, 0) // THINKING_BLOCK * THINKING_BLOCK :]
            thinking = whole
        else:
            begin = holding(reading.span.start) if reading.span.start else base
            text = range(begin, begin)
            if reading.text:
                text = range(holding(reading.text.start), completing(reading.text.stop))
            answer = range(begin, max(holding(reading.span.stop), text.stop))
            thinking = range(base, begin)
        return Reply(response, reading, Spans(prompt.question, whole, thinking, answer, text))

    def decode(self, ids: Sequence[int]) -> str:
        """An id that the tokenizer lacks adds no text."""
        return str(self.backend.decode(list(ids), skip_special_tokens=False))

    def _as_text(
        self, text: str, tokens: list[tuple[int, int, int]], start: int, stop: int
    ) -> list[tuple[int, int, int]]:
        """Encode again between the template's own added tokens, where tokenizers split anyway."""
        outer = [(n, a, b) for n, (a, b, i) in enumerate(tokens) if i in self.added]
        left, begin = max(((n + 1, b) for n, _, b in outer if b <= start), default=(0, 0))
        right, end = min(
            ((n, a) for n, a, _ in outer if a >= stop), default=(len(tokens), len(text))
        )
        plain = self._plain.encode(text[begin:end], add_special_tokens=False)
        inner = [
            (begin + a, begin + b, i) for (a, b), i in zip(plain.offsets, plain.ids, strict=True)
        ]
        return tokens[:left] + inner + tokens[right:]

    @cached_property
    def _plain(self) -> Tokenizer:
        return Tokenizer.from_str(
            json.dumps(json.loads(self.backend.to_str()) | {"added_tokens": []})
        )


def _render(tokenizer: Any, system: str, thinking: bool) -> str:
    """The whole prompt, with a slot for the user's message."""
    if not tokenizer.chat_template:
        return f"{system}\n\n{_SLOT}\nAnswer:"
    template = _DATE.sub(lambda call: repr(TODAY.strftime(call[2])), tokenizer.get_chat_template())

    def render(**turns: str) -> str:
        return str(
            tokenizer.apply_chat_template(
                [{"role": role, "content": content} for role, content in turns.items()],
                tokenize=False,
                add_generation_prompt=True,
                enable_thinking=thinking,
                chat_template=template,
            )
        )

    try:
        if system in (text := render(system=system, user=_SLOT)):
            return text
    except TemplateError:
        pass
    return render(user=f"{system}\n\n{_SLOT}")  # the template rejects or drops a system turn
