"""Between text and token ids: prompts from any chat template, and spans in any tokenizer."""

import contextlib
import datetime
import itertools
import json
import re
import uuid
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from jinja2 import TemplateError
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from headentropy import answers
from headentropy.records import HeadEntropyError, Spans

TODAY = datetime.datetime(2026, 1, 1)  # some templates print the date, and a run must resume
THINKING_BLOCK = 100  # a response that is cut off while thinking is scored on its last block
_SLOT, _SYSTEM = "{message}", "{system}"
_MARKERS = {marker for pair in answers.THINKING for marker in pair}
_DATE = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
Token = tuple[int, int, int]  # its first character, the one after its last, and its id


@dataclass(frozen=True)
class Prompt:
    ids: Sequence[int]
    question: range
    opened: bool  # it ends inside a thinking block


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
        self.tokenizer, self.system, self.thinking = tokenizer, system, thinking
        self.template = _render(tokenizer, [("system", system), ("user", _SLOT)], thinking)
        self.head, _, self.tail = self.template.rpartition(_SLOT)
        self.opened = answers.opens_thinking(self.tail)
        self.backend = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        self.backend.no_truncation()
        self.backend.no_padding()
        self.added = self.backend.get_added_tokens_decoder()
        self.control = {i for i, t in self.added.items() if t.special or t.content in _MARKERS}
        self.stops = [] if tokenizer.eos_token_id is None else [tokenizer.eos_token_id]

    def prompt(self, message: str, question_start: int = 0) -> Prompt:
        """Whatever `message` holds stays text, also where it spells a special token."""
        own = range(len(self.head), len(self.head) + len(message))
        return self._prompt(self.head + message + self.tail, [own], own[question_start:])

    def conversation(
        self, messages: Sequence[Mapping[str, str]], question_start: int = 0
    ) -> Prompt:
        """The last message is the question. A system turn among them replaces this chat's own.

        The template sees the real contents, since it may trim them or drop earlier thinking.
        """
        mark = uuid.uuid4().hex
        turns = []
        for message in messages:
            spelt = self._special if message["role"] == "assistant" else self._special_or_marker
            hidden = spelt.sub(lambda m: f"{mark}{m[0].encode().hex()}{mark}", message["content"])
            turns.append((message["role"], hidden))
        if turns[0][0] != "system":
            turns.insert(0, ("system", self.system))
        text, literal = "", []
        for number, piece in enumerate(_render(self.tokenizer, turns, self.thinking).split(mark)):
            if number % 2:
                piece = bytes.fromhex(piece).decode()
                literal.append(range(len(text), len(text) + len(piece)))
            text += piece
        asked = messages[-1]["content"][question_start:].strip()
        start = text.rfind(asked, 0, len(text.removesuffix(self.tail)))
        return self._prompt(text, literal, range(start, start + len(asked) * (start >= 0)))

    def place(self, prompt: Prompt, answer: str) -> tuple[Prompt, list[int]]:
        """Text from elsewhere as the reply, without a stop token.

        Where the model would think first and the text does not, an empty block ends the prompt.
        """
        if self.closing and not any(end in answer for _, end in answers.THINKING):
            ids = self.backend.encode(self.closing, add_special_tokens=False).ids
            prompt = Prompt([*prompt.ids, *ids], prompt.question, opened=False)
        literal = [range(*found.span()) for found in self._special.finditer(answer)]
        return prompt, [i for _, _, i in self._encode(answer, literal, False)]

    def reply(
        self, prompt: Prompt, ids: Sequence[int], stopped: bool, maths: bool = False
    ) -> Reply:
        """Read the generated `ids`, and find the tokens that hold each part."""
        ids = ids[: len(ids) - stopped]
        response = self.decode(ids)
        reading = answers.read(response, stopped, prompt.opened, maths)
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

    def pieces(self, ids: Sequence[int]) -> list[str]:
        """The text that each token adds. A character belongs to the token that completes it."""
        stream = DecodeStream(skip_special_tokens=False)
        return [stream.step(self.backend, i) or "" for i in ids]

    @cached_property
    def closing(self) -> str:
        """What makes a thinking model's prompt end in a closed, empty block."""
        turns = [("system", self.system), ("user", _SLOT)]
        tail = _render(self.tokenizer, turns, False).rpartition(_SLOT)[2]
        if tail.startswith(self.tail) and not answers.opens_thinking(tail):
            return tail.removeprefix(self.tail)
        ends = (f"{end}\n\n" for start, end in answers.THINKING if start in self.tail)
        return "".join(ends) if self.opened else ""

    def _prompt(self, text: str, literal: list[range], question: range) -> Prompt:
        # A template writes its own BOS; plain text gets the tokenizer's.
        tokens = self._encode(text, literal, not self.tokenizer.chat_template)
        inside = [
            n for n, (a, b, _) in enumerate(tokens) if b > question.start and a < question.stop
        ]
        rows = range(inside[0], inside[-1] + 1) if inside else range(len(tokens), len(tokens))
        return Prompt([i for _, _, i in tokens], rows, self.opened)

    def _encode(self, text: str, literal: list[range], bos: bool) -> list[Token]:
        """A control token within the `literal` characters, which are in order, is spelt out.

        Its stretch is encoded again between other added tokens, where tokenizers split anyway.
        """
        encoding = self.backend.encode(text, add_special_tokens=bos)
        tokens = [(*at, i) for at, i in zip(encoding.offsets, encoding.ids, strict=True)]

        def kept(token: Token) -> bool:
            if token[2] not in self.control:
                return token[2] in self.added
            after = bisect_right(literal, token[0], key=lambda span: span.stop)
            return after == len(literal) or literal[after].start >= token[1]

        result: list[Token] = []
        for whole, group in itertools.groupby(tokens, kept):
            stretch = list(group)
            if not whole and any(i in self.control for _, _, i in stretch):
                begin = result[-1][1] if result else 0
                plain = self._plain.encode(text[begin : stretch[-1][1]], add_special_tokens=False)
                places = zip(plain.offsets, plain.ids, strict=True)
                stretch = [(begin + a, begin + b, i) for (a, b), i in places]
            result += stretch
        return result

    @cached_property
    def _special(self) -> re.Pattern[str]:
        return _any_of({self.added[i].content for i in self.control} - _MARKERS)

    @cached_property
    def _special_or_marker(self) -> re.Pattern[str]:
        return _any_of({self.added[i].content for i in self.control} | _MARKERS)

    @cached_property
    def _plain(self) -> Tokenizer:
        return Tokenizer.from_str(
            json.dumps(json.loads(self.backend.to_str()) | {"added_tokens": []})
        )


def _any_of(words: set[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(words, reverse=True))) or "(?!)")


def _render(tokenizer: Any, turns: list[tuple[str, str]], thinking: bool) -> str:
    """The whole prompt from (role, content) pairs. The first is the system's, and may be empty."""
    (_, system), (role, first), *rest = turns
    merged = [(role, f"{system}\n\n{first}" if system else first), *rest]
    if not tokenizer.chat_template:
        return "".join(
            f" {text}\n\n" if role == "assistant" else f"{text}\nAnswer:" for role, text in merged
        )
    template = _DATE.sub(lambda call: repr(TODAY.strftime(call[2])), tokenizer.get_chat_template())

    def render(turns: list[tuple[str, str]]) -> str:
        return str(
            tokenizer.apply_chat_template(
                [{"role": role, "content": content} for role, content in turns],
                tokenize=False,
                add_generation_prompt=True,
                enable_thinking=thinking,
                chat_template=template,
            )
        )

    # Some templates reject a system turn, and some drop it. Others take switches out of it.
    with contextlib.suppress(TemplateError):
        if system and _SYSTEM in render([("system", _SYSTEM), ("user", _SLOT)]):
            return render(turns)
    try:
        return render(merged)
    except TemplateError as error:
        raise HeadEntropyError(
            f"the model's chat template refuses the messages: {error}"
        ) from error
