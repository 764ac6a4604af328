"""Runs the taps on what a step computes, and keeps their values until a sequence finishes."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from headentropy.engine.blocks import Block, Indices
from headentropy.engine.cache import Cache
from headentropy.engine.taps import (
    AttentionTap,
    HiddenTap,
    LogitTap,
    NormTap,
    ReceivedTap,
    Tap,
)


def _reads(tap: Tap, block: Block) -> bool:
    return block.response or (block.tapped and tap.prompt)


class Recorder:
    """The taps of one step."""

    def __init__(self, taps: Sequence[Tap], cache: Cache) -> None:
        self.taps, self.cache = taps, cache
        self.layers: dict[tuple[Tap, Block], list[Tensor]] = defaultdict(list)

    def wants(self, block: Block) -> tuple[bool, bool]:
        """Whether the taps read the norms of the block's weights, and the weights themselves."""
        kinds = {type(tap) for tap in self.taps if _reads(tap, block)}
        return NormTap in kinds, not kinds.isdisjoint((AttentionTap, ReceivedTap))

    def attention(
        self, weights: Tensor | None, block: Block, indices: Indices, norms: Tensor | None = None
    ) -> None:
        """Read one layer's weights [B, H, R, K], and their norms [B, R, H] if they are known."""
        for tap in (tap for tap in self.taps if _reads(tap, block)):
            if isinstance(tap, NormTap) and norms is not None:
                self.layers[tap, block].append(norms)
            elif weights is None:
                continue
            elif isinstance(tap, NormTap):
                self.layers[tap, block].append(weights.norm(dim=-1).mT)
            elif isinstance(tap, AttentionTap):
                layout = indices.layout(block, weights.shape[-1])
                self.layers[tap, block].append(tap.read(weights, layout))
            elif isinstance(tap, ReceivedTap):
                received = block.real[:, None, None].float() @ weights
                self.layers[tap, block].append(received[:, :, 0])

    def store(self, blocks: Sequence[Block], states: Sequence[Tensor]) -> None:
        """Move what the layers read into the cache, and read the hidden `states` [1, N, D]."""
        for tap in self.taps:
            own = [block for block in blocks if _reads(tap, block)]
            if isinstance(tap, AttentionTap | NormTap):
                for block in own:
                    read = torch.stack(self.layers[tap, block], 2).flatten(0, 1)
                    self._put(
                        tap, block.slots, tap.read(read) if isinstance(tap, NormTap) else read
                    )
            elif isinstance(tap, HiddenTap) and own:
                rows = _Rows(states, torch.cat([block.tokens for block in own]))
                self._put(tap, torch.cat([block.slots for block in own]), tap.read(rows))
            elif isinstance(tap, ReceivedTap):
                self._add_received(tap, own)

    def logits(self, logits: Tensor, following: Tensor, slots: Tensor) -> None:
        if taps := [tap for tap in self.taps if isinstance(tap, LogitTap)]:
            most = max((1 << 19 if logits.is_cpu else 1 << 26) // logits.shape[1], 1)  # stay cached
            for rows, tokens, places in zip(
                *(x.split(most) for x in (logits, following, slots)), strict=True
            ):
                logprobs = rows.log_softmax(-1, dtype=torch.float32)
                for tap in taps:
                    self._put(tap, places, tap.read(logprobs, tokens))

    def _put(self, tap: Tap, slots: Tensor, values: Tensor) -> None:
        self.cache.buffer(tap, values)[slots] = values

    def _add_received(self, tap: ReceivedTap, blocks: list[Block]) -> None:
        sums = [torch.stack(self.layers[tap, b], 1).permute(0, 3, 1, 2) for b in blocks]  # BKLH
        for block, received in zip(blocks, sums, strict=True):
            self.cache.buffer(tap, received[0])[block.slots] = 0
        for block, received in zip(blocks, sums, strict=True):
            for strip, columns in zip(block.strips, received, strict=True):
                columns = columns[strip.sequence.first_row : strip.start + strip.count]
                self.cache.tapped[tap][strip.sequence.rows[: len(columns)]] += columns


class _Rows(Sequence[Tensor]):
    """Some rows of each layer's states, copied only for the layers that a tap looks at."""

    def __init__(self, states: Sequence[Tensor], tokens: Tensor) -> None:
        self.states, self.tokens = states, tokens

    def __len__(self) -> int:
        return len(self.states)

    def __getitem__(self, layer: int) -> Tensor:  # type: ignore[override]  # no slices
        return self.states[layer][0].to(self.tokens.device).index_select(0, self.tokens)
