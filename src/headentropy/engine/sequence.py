"""The state of one request while it runs."""

from collections.abc import Container
from dataclasses import dataclass, field

from headentropy.engine.taps import Request

LOOKUP = 3  # tokens that must repeat before their earlier continuation is worth a guess


class Running:
    """`tokens[:fed]` have been through the model; the others wait for their turn."""

    def __init__(self, index: int, request: Request, stops: Container[int]) -> None:
        self.index, self.request, self.stops = index, request, stops
        self.prompt_length = len(request.prompt)
        self.first_row = first_row(request)
        self.tokens = [*request.prompt, *request.response]
        self.limit = len(self.tokens) + request.max_new_tokens
        self.fed = 0
        self.pages: list[int] = []
        self.rows: list[int] = []

    @property
    def stopped(self) -> bool:
        return len(self.tokens) > self.prompt_length and self.tokens[-1] in self.stops

    @property
    def generating(self) -> bool:
        return len(self.tokens) < self.limit and not self.stopped

    @property
    def waiting(self) -> int:
        """Tokens to feed. The last of a cut-off response counts: its row is in the answer span."""
        return len(self.tokens) - self.stopped - self.fed

    def guess(self, most: int) -> list[int]:
        """What followed when the latest tokens last appeared, for as long as they have matched."""
        tokens, last = self.tokens, len(self.tokens) - 1
        for end in range(last - 1, LOOKUP - 2, -1):
            if tokens[end] == tokens[last]:
                matched = 1
                while matched < min(most + LOOKUP, end + 1):
                    if tokens[end - matched] != tokens[last - matched]:
                        break
                    matched += 1
                if matched >= LOOKUP:
                    count = min(most, matched, self.limit - len(tokens))
                    return [tokens[end + 1 + i % (last - end)] for i in range(count)]
        return []


@dataclass(frozen=True)
class Piece:
    """The part of a sequence that one step feeds: `count` tokens from `start`, guesses last."""

    sequence: Running
    start: int
    count: int
    guess: list[int] = field(default_factory=list)

    @property
    def stop(self) -> int:
        return self.start + self.count

    def inputs(self) -> list[int]:
        return self.sequence.tokens[self.start : self.stop] + self.guess

    def advance(self, chosen: dict[int, int]) -> None:
        """Take the token `chosen` after each new position, for as long as the guesses held."""
        sequence = self.sequence
        sequence.fed = self.stop - len(self.guess)
        for guessed in [*self.guess, None]:
            if sequence.waiting or not sequence.generating:
                return
            sequence.tokens.append(chosen[sequence.fed - 1])
            if sequence.tokens[-1] != guessed or sequence.stopped:
                return
            sequence.fed += 1


def first_row(request: Request) -> int:
    last = len(request.prompt) - 1
    return last if request.first_row is None else min(request.first_row, last)
