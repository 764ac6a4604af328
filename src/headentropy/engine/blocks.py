"""Groups a step's rows into rectangular blocks, whose indices and masks serve every layer."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from headentropy.engine.cache import PAGE, integers
from headentropy.engine.scheduler import Limits, pages_for
from headentropy.engine.sequence import Piece, Running
from headentropy.engine.taps import Layout

MOST_ROWS = 128  # of one sequence in a block that forms its weights: memory is linear in length


@dataclass(frozen=True)
class Strip:
    """Consecutive rows of one sequence, which lie at `offset` among the step's tokens."""

    sequence: Running
    start: int
    count: int
    offset: int

    @property
    def response(self) -> bool:
        return self.start >= self.sequence.prompt_length

    @property
    def pages(self) -> int:
        return pages_for(self.start + self.count)


class Block:
    """B strips, padded to R rows by repeating their last and to K keys with the page of zeros."""

    def __init__(self, strips: Sequence[Strip], device: torch.device, pages: int = 0) -> None:
        first = strips[0]
        self.tapped = first.start >= first.sequence.first_row
        self.response = first.response
        self.strips, self.device = strips, device
        self.size, self.height = len(strips), max(strip.count for strip in strips)
        table = np.zeros((self.size, max(pages, *(strip.pages for strip in strips))), np.int32)
        for row, strip in zip(table, strips, strict=True):
            row[: strip.pages] = strip.sequence.pages[: strip.pages]
        columns = [(s.start, s.count, s.offset, s.sequence.prompt_length) for s in strips]
        start, count, offset, prompt = integers(columns, device).T[..., None]
        steps = torch.arange(self.height, device=device)
        self.real = steps < count  # [B, R]
        self.position = start + steps.minimum(count - 1)  # [B, R]
        self.tokens = (self.position - start + offset).flatten()  # [B * R], among the step's
        self.table = torch.from_numpy(table).to(device)  # [B, K / PAGE]
        self.prompt_length = prompt
        self.width = table.shape[1] * PAGE
        slots = [
            strip.sequence.rows[strip.start + min(i, strip.count - 1) - strip.sequence.first_row]
            for strip in (strips if self.tapped else ())
            for i in range(self.height)
        ]
        self.slots = integers(slots, device)  # [B * R], in the cache of tapped values


class Indices:
    """What attention derives from the blocks of one step, computed for the first layer to ask."""

    def __init__(self) -> None:
        self.bias: Callable[..., Tensor] = cache(_bias)
        self.layout: Callable[..., Layout] = cache(_layout)
        self.bags: Callable[..., tuple[Tensor, Tensor]] = cache(_bags)
        self.rows: Callable[..., Tensor] = cache(_rows)


def _bias(block: Block, window: int | None, dtype: torch.dtype) -> Tensor:
    """[B, 1, R, K]: 0 on the keys that a row sees, and minus infinity on the others."""
    back = block.position[:, None, :, None] - torch.arange(block.width, device=block.device)
    hidden = back < 0 if window is None else (back < 0) | (back >= window)
    return torch.zeros_like(back, dtype=dtype).masked_fill_(hidden, -torch.inf)


def _layout(block: Block, width: int) -> Layout:
    keys = torch.arange(width, device=block.device)
    prompt = keys < block.prompt_length
    regions = torch.stack([prompt, ~prompt & (keys < block.width)], 1).float()
    return Layout(block.position, block.prompt_length, regions)


def _rows(block: Block, heads: int, rows: int) -> Tensor:
    """[B, heads, rows, pages] flat: the block's rows in a cache of [pages, heads, rows, -1]."""
    within = torch.arange(heads * rows, dtype=torch.int32, device=block.device)
    return (block.table[:, None] * (heads * rows) + within[:, None]).flatten()


def _bags(block: Block, heads: int, rows: int, group: int, per_page: bool) -> tuple[Tensor, Tensor]:
    """The same rows as [B, heads, group, pages, rows], in a bag a page or a bag a query head."""
    within = torch.arange(heads * rows, dtype=torch.int32, device=block.device)
    within = within.view(heads, 1, 1, rows).expand(-1, group, -1, -1)
    index = (block.table[:, None, None, :, None] * (heads * rows) + within).flatten()
    size = rows if per_page else rows * block.table.shape[1]
    return index, torch.arange(0, len(index), size, dtype=torch.int32, device=block.device)


def make_blocks(
    pieces: Sequence[Piece], fused: bool, limits: Limits, device: torch.device
) -> list[Block]:
    """With `fused`, untapped rows go to a kernel that needs no limit on their number."""
    untapped: list[Strip] = []
    prompt: list[Strip] = []
    response: list[Strip] = []
    offset = 0
    for piece in pieces:
        sequence = piece.sequence
        bounds = sequence.first_row, sequence.prompt_length
        tapped, generated = (min(max(at, piece.start), piece.stop) for at in bounds)
        parts = (
            (untapped, piece.start, tapped, piece.count if fused else MOST_ROWS),
            (prompt, tapped, generated, MOST_ROWS),
            (response, generated, piece.stop, MOST_ROWS),
        )
        for strips, start, stop, most in parts:
            for at in range(start, stop, most):
                strips.append(Strip(sequence, at, min(most, stop - at), offset + at - piece.start))
        offset += piece.count
    kinds = (untapped, prompt, response)
    return [Block(group, device) for strips in kinds for group in _groups(strips, limits)]


def _groups(strips: list[Strip], limits: Limits) -> Iterator[list[Strip]]:
    """Strips of like shape together: at most a third of a block is padding."""
    group: list[Strip] = []
    height = pages = used = 0
    for strip in sorted(strips, key=lambda s: (s.count > 1, s.pages, s.count), reverse=True):
        keys = (len(group) + 1) * max(pages, strip.pages) * PAGE
        scores = keys * max(height, strip.count)
        own = strip.count * strip.pages * PAGE
        if group and (
            scores > min(limits.scores, 1.5 * (used + own))
            or (height > 1 and (strip.count == 1 or keys > limits.gathered))
        ):
            yield group
            group, height, pages, used = [], 0, 0, 0
        group.append(strip)
        height, pages, used = max(height, strip.count), max(pages, strip.pages), used + own
    if group:
        yield group
