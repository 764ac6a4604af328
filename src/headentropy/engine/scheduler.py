"""Decides which tokens each step feeds. Knows lengths and free slots, and no tensors."""

from collections import deque
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace

from headentropy.engine.cache import PAGE, Slots
from headentropy.engine.sequence import Piece, Running, first_row
from headentropy.engine.taps import Request


@dataclass(frozen=True)
class Limits:
    sequences: int  # running at once
    tokens: int  # in a step
    spare: int  # a step with fewer tokens waits for the weights, so guesses are almost free
    # Small blocks stay in a CPU's caches, and large ones spare a GPU its kernel launches.
    scores: int = 1 << 18  # a head, in a block of several sequences
    gathered: int = 1 << 11  # keys that such a block copies out of their pages
    static: bool = False  # pad decoding steps to a few shapes, as graph capture needs them

    def halved(self) -> "Limits":
        tokens = max(self.tokens // 2, min(self.tokens, PAGE))
        return replace(self, sequences=max(self.sequences // 2, 1), tokens=tokens)


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE)


def rounded(count: int) -> int:
    """The next of 1, 2, 3, 4, 6, 8, 12, 16, 24, ..."""
    unit = 1 << max(count.bit_length() - 2, 0)
    return -(-count // unit) * unit


def shared_prefix(requests: Sequence[Request]) -> list[int]:
    """The ids with which every prompt starts, short of the first tapped row."""
    if len(requests) < 2:
        return []
    prefix = list(requests[0].prompt[: min(map(first_row, requests))])
    for request in requests:
        while list(request.prompt[: len(prefix)]) != prefix:
            prefix.pop()
    return prefix


class Scheduler:
    """Admits sequences as others finish, expecting responses as long as those seen so far.

    When that proves too hopeful, the youngest sequence gives up its memory and is replayed later.
    """

    def __init__(
        self,
        requests: Sequence[Request],
        stops: Container[int],
        limits: Limits,
        pages: Slots,
        rows: Slots,
    ) -> None:
        self.unseen = (Running(i, request, stops) for i, request in enumerate(requests))
        self.queue: deque[Running] = deque()
        self.running: list[Running] = []
        self.limits, self.pages, self.rows = limits, pages, rows
        self.shared = 0  # tokens at the start of every sequence that are in the cache already
        self.shared_pages: list[int] = []
        self.fresh: list[tuple[int, int]] = []  # new pages, each with the page that it starts as
        self.finished = self.generated = 0

    def plan(self) -> list[Piece]:
        """The next step, oldest sequence first. Empty when all work is done."""
        pieces: list[Piece] = []
        room = self.limits.tokens
        spare = self.limits.spare - sum(sequence.waiting for sequence in self.running)
        promised = None
        while room > 0:
            if len(pieces) == len(self.running):
                promised = promised or self._promised()
                if not self._admit(promised):
                    break
            sequence = self.running[len(pieces)]
            count, guess = min(sequence.waiting, room), []
            if spare > 0 and sequence.waiting == 1 and sequence.generating:
                guess = sequence.guess(spare)
                spare -= len(guess)
            piece = Piece(sequence, sequence.fed, count + len(guess), guess)
            if not self._reserve(piece):
                break
            pieces.append(piece)
            room -= piece.count
        return pieces

    def finish(self, sequence: Running) -> None:
        self._release(sequence)
        self.finished += 1
        self.generated += len(sequence.tokens) - sequence.prompt_length

    def _needs(self, sequence: Running, length: int) -> tuple[int, int]:
        """The further pages and rows that a sequence needs to reach `length` tokens."""
        pages = pages_for(length) - max(len(sequence.pages), self.shared // PAGE)
        return max(pages, 0), max(length - sequence.first_row - len(sequence.rows), 0)

    def _expected(self, sequence: Running) -> tuple[int, int]:
        # The token budget counts as one observation, which makes the first admissions cautious.
        typical = (self.generated + sequence.request.max_new_tokens) // (self.finished + 1)
        length = max(sequence.prompt_length + typical, len(sequence.tokens) + typical // 4)
        return self._needs(sequence, min(length, sequence.limit))

    def _promised(self) -> list[int]:
        return [
            sum(needs) for needs in zip((0, 0), *map(self._expected, self.running), strict=True)
        ]

    def _admit(self, promised: list[int]) -> bool:
        if not self.queue and (unseen := next(self.unseen, None)):
            self.queue.append(unseen)
        if not self.queue or len(self.running) >= self.limits.sequences:
            return False
        pages, rows = self._expected(self.queue[0])
        if promised[0] + pages > len(self.pages.free) or promised[1] + rows > len(self.rows.free):
            return False
        sequence = self.queue.popleft()
        sequence.fed, sequence.pages = self.shared, self.shared_pages[: self.shared // PAGE]
        now = self._needs(sequence, sequence.fed + sequence.waiting)  # `_reserve` takes these
        promised[0] += pages - now[0]
        promised[1] += rows - now[1]
        self.running.append(sequence)
        return True

    def _reserve(self, piece: Piece) -> bool:
        sequence = piece.sequence
        pages, rows = self._needs(sequence, piece.stop)
        while pages > len(self.pages.free) or rows > len(self.rows.free):
            youngest = self.running[-1]
            self._release(youngest)
            self.queue.appendleft(youngest)
            if youngest is sequence:
                return False
        for page in self.pages.take(pages):
            # The page in which the shared prefix ends is copied; any other starts as zeros.
            number = len(sequence.pages)
            source = self.shared_pages[number] if number < len(self.shared_pages) else 0
            self.fresh.append((page, source))
            sequence.pages.append(page)
        sequence.rows += self.rows.take(rows)
        return True

    def _release(self, sequence: Running) -> None:
        self.running.remove(sequence)
        self.pages.give(sequence.pages[self.shared // PAGE :])
        self.rows.give(sequence.rows)
        sequence.pages, sequence.rows = [], []
