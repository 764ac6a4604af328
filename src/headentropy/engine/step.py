"""One forward pass over the tokens of many sequences, laid end to end without padding."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface

from headentropy.engine import attention, paged
from headentropy.engine.blocks import Block, Indices, Strip, make_blocks
from headentropy.engine.cache import PAGE, Cache, integers
from headentropy.engine.choosing import predicting_rows
from headentropy.engine.recorder import Recorder
from headentropy.engine.scheduler import Limits, pages_for, rounded
from headentropy.engine.sequence import Piece
from headentropy.engine.taps import LogitTap, Tap

BACKEND = "headentropy"
FEWEST_PAGES = 4  # of a static step, so that short sequences share one shape

# Keywords that reach the attention function and leave its scores alone. The window is read from
# the mask, as eager attention reads it.
HARMLESS = frozenset(
    "cache_position deterministic dropout logits_to_keep output_attentions output_hidden_states "
    "output_router_logits position_ids return_dict sliding_window use_cache".split()
)


class Unsupported(Exception):
    """The model does something that the engine would not reproduce exactly."""


class Step:
    """Travels through `model(...)` as a keyword, and is called back by every attention layer."""

    def __init__(
        self,
        pieces: Sequence[Piece],
        cache: Cache,
        taps: Sequence[Tap],
        limits: Limits,
        depth: int,
        device: torch.device,
    ) -> None:
        """`depth` is the model's number of layers."""
        self.limits, self.depth = limits, depth
        given = any(isinstance(tap, LogitTap) for tap in taps)
        self.predicting, offsets = predicting_rows(pieces, given)
        self.predicting_offsets = integers(offsets or [0], device)
        pages = rounded(max(pages_for(max(piece.stop for piece in pieces)), FEWEST_PAGES))
        self.static = (
            limits.static
            and all(p.count == 1 and p.start >= p.sequence.prompt_length for p in pieces)
            and rounded(len(pieces)) * pages * PAGE <= limits.scores
        )
        if self.static:  # a repeated piece writes the same values to the same places
            pieces = [*pieces, *[pieces[-1]] * (rounded(len(pieces)) - len(pieces))]
        self.pieces, self.cache, self.recorder = pieces, cache, Recorder(taps, cache)
        self.indices = Indices()
        self.blocks: list[Block] = []
        self.layers = 0
        self.heads: set[int] = set()
        ids = [token for piece in pieces for token in piece.inputs()]
        positions = [at for piece in pieces for at in range(piece.start, piece.stop)]
        homes = [p.sequence.pages[at // PAGE] for p in pieces for at in range(p.start, p.stop)]
        self.ids, self.positions, self.pages = integers([ids, positions, homes], device)
        self.offsets = self.positions % PAGE
        if self.static:  # so that the model's pass copies nothing from the host
            strips = [Strip(piece.sequence, piece.start, 1, n) for n, piece in enumerate(pieces)]
            self._arrange([Block(strips, device, pages)])

    def inputs(self) -> list[Tensor]:
        """All that differs between two static steps of one shape."""
        (block,) = self.blocks
        own = [self.ids, self.positions, self.pages, self.offsets]
        return [*own, block.table, block.position, block.prompt_length, block.slots]

    def attend(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        scaling: float,
        window: int | None,
        softcap: float | None,
        sinks: Tensor | None,
    ) -> Tensor:
        """[N, H, d] from the step's queries [N, H, d] and its keys and values [N, KV heads, d]."""
        if not len(query) == len(key) == len(self.ids):
            raise Unsupported("its attention sees other tokens than those of its input")
        keys, values = self.cache.layer(self.layers, key, value)
        self.layers += 1
        self.heads.add(query.shape[1])
        keys.permute(0, 3, 1, 2)[self.pages, self.offsets] = key.to(keys.dtype)
        values.transpose(1, 2)[self.pages, self.offsets] = value

        layer = attention.Layer(keys, values, scaling, window, softcap, sinks)
        if not self.blocks:
            fused = layer.plain or self.cache.kernel
            self._arrange(make_blocks(self.pieces, fused, self.limits, self.ids.device))
        return (self._by_kernel if self.cache.kernel else self._by_torch)(query, layer)

    def _by_kernel(self, query: Tensor, layer: attention.Layer) -> Tensor:
        output = layer.values.new_empty(*query.shape[:2], layer.values.shape[-1])
        for block in self.blocks:
            wanted = self.recorder.wants(block)
            norms, weights = paged.attend(query, layer, block, output, *wanted)
            self.recorder.attention(weights, block, self.indices, norms)
        return output

    def _by_torch(self, query: Tensor, layer: attention.Layer) -> Tensor:
        queries = query.index_select(0, self.order)
        output = layer.values.new_empty(*queries.shape[:2], layer.values.shape[-1])
        sizes = [len(block.tokens) for block in self.blocks]
        parts = zip(self.blocks, queries.split(sizes), output.split(sizes), strict=True)
        for block, *part in parts:
            rows, result = (x.unflatten(0, (block.size, -1)).transpose(1, 2) for x in part)
            if self.layers == self.depth and not block.tapped:
                result.zero_()  # no later layer reads these rows
            elif layer.plain and not block.tapped:
                result.copy_(attention.fused(rows, layer, block, self.indices))
            else:
                weights = attention.weights(rows, layer, block, self.indices)
                result.copy_(attention.mix(weights, layer, block, self.indices))
                self.recorder.attention(weights, block, self.indices)
        return output.index_select(0, self.inverse)

    def _arrange(self, blocks: list[Block]) -> None:
        """Lay the blocks' rows end to end in `order`; `inverse` finds each token there."""
        self.blocks = blocks
        self.order = torch.cat([block.tokens for block in self.blocks])
        self.inverse = torch.empty_like(self.ids)
        self.inverse[self.order] = torch.arange(len(self.order), device=self.ids.device)


def _attend(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    step: Step | None = None,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    is_causal: bool | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    if step is None:
        raise Unsupported("it does not pass keywords on to its attention layers")
    if unknown := [name for name in others.keys() - HARMLESS if others[name] is not None]:
        raise Unsupported(f"its attention takes `{min(unknown)}`, which is not implemented")
    if is_causal is False or not getattr(module, "is_causal", True):
        raise Unsupported("its attention is not causal")
    if attention_mask is not None and attention_mask.numel():
        raise Unsupported("it builds its own attention mask")
    window = None if attention_mask is None else attention_mask.shape[-1]
    scaling = query.shape[-1] ** -0.5 if scaling is None else scaling
    # A model may be spread over several devices, and its cache lies on one.
    here, there = query.device, step.ids.device
    query, key, value = (x[0].transpose(0, 1).to(there) for x in (query, key, value))
    sinks = None if s_aux is None else s_aux.to(there)
    return step.attend(query, key, value, scaling, window, softcap, sinks)[None].to(here), None


def _mask(local_size: int | None = None, **_: Any) -> Tensor | None:
    """Models hand each layer the mask of its kind. Ours is empty, and as wide as the window."""
    return None if local_size is None else torch.empty(1, 1, 0, local_size)


def register() -> None:
    AttentionInterface.register(BACKEND, _attend)
    AttentionMaskInterface.register(BACKEND, _mask)
