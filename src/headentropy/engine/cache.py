"""Preallocated storage for running sequences: keys and values in pages, tapped values in rows."""

import heapq
import math
from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from headentropy.engine.taps import Tap

PAGE = 32  # tokens


def empty(like: Tensor, *shape: int) -> Tensor:
    if not like.is_cpu:
        return like.new_empty(shape)
    # NumPy asks the system for huge pages and torch does not, which makes first touches slow.
    size = math.prod(shape) * like.element_size()
    memory = torch.from_numpy(np.empty(size + 64, np.uint8))
    return memory[-memory.data_ptr() % 64 :][:size].view(like.dtype).view(shape)


def integers(values: ArrayLike, device: torch.device) -> Tensor:
    """A GPU idles while a step's lists are read, and NumPy reads them faster than torch does."""
    return torch.from_numpy(np.array(values, np.int64)).to(device)


class Slots:
    """Hands out the lowest free numbers, so that memory that is not needed is never touched."""

    def __init__(self, count: int, first: int = 0) -> None:
        self.free = list(range(first, first + count))

    def take(self, count: int) -> list[int]:
        return [heapq.heappop(self.free) for _ in range(count)]

    def give(self, slots: Iterable[int]) -> None:
        for slot in slots:
            heapq.heappush(self.free, slot)


class Cache:
    """Every shape and device comes from the first tensors that a layer or a tap produces.

    Page 0 holds zeros and pads the page tables. Keys are float32, so that scores are, and lie
    transposed within a page, so that a page's scores are a weighted sum of contiguous rows.
    The paged `kernel` sums in float32 whatever the keys are, and needs no page cleared.
    """

    def __init__(self, pages: int, rows: int, kernel: bool) -> None:
        self.kernel = kernel
        self.page_count, self.row_count = pages + 1, rows
        self.pages, self.rows = Slots(pages, first=1), Slots(rows)
        self.keys: list[Tensor] = []  # a layer each: [pages, KV heads, d, PAGE]
        self.values: list[Tensor] = []  # a layer each: [pages, KV heads, PAGE, d]
        self.tapped: dict[Tap, Tensor] = {}  # [rows, ...]
        self.fresh: Tensor | None = None  # [2, n]: this step's new pages, and what they start as

    def begin(self, fresh: Iterable[tuple[int, int]], device: torch.device) -> None:
        """Fill a step's new pages, ahead of the model's pass."""
        # A page can be handed out, taken back and handed out again: the last word counts.
        pairs = [pair for pair in dict(fresh).items() if pair[1] or not self.kernel]
        self.fresh = integers(pairs, device).T if pairs else None
        self._fill(self.keys + self.values)

    def _fill(self, layers: Iterable[Tensor]) -> None:
        if self.fresh is not None:
            for pages in layers:
                pages.index_copy_(0, self.fresh[0], pages.index_select(0, self.fresh[1]))

    def layer(self, index: int, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """The pages of the layer that made `key` and `value`, [N, KV heads, d]."""
        if index == len(self.keys):
            _, heads, size = key.shape
            kept = key if self.kernel else key.float()
            self.keys.append(empty(kept, self.page_count, heads, size, PAGE))
            self.values.append(empty(value, self.page_count, heads, PAGE, value.shape[-1]))
            self.keys[-1][0] = self.values[-1][0] = 0
            self._fill([self.keys[-1], self.values[-1]])
        return self.keys[index], self.values[index]

    def buffer(self, tap: Tap, like: Tensor) -> Tensor:
        """The rows of the tap that made `like`, [N, ...]."""
        if tap not in self.tapped:
            self.tapped[tap] = empty(like, self.row_count, *like.shape[1:])
        return self.tapped[tap]

    def page_bytes(self) -> int:
        return sum(pages[0].nbytes for pages in self.keys + self.values)

    def row_bytes(self) -> int:
        return sum(rows[0].nbytes for rows in self.tapped.values())
