"""Attention of one block of rows on the paged cache.

Tapped rows form their weights in float32 and go on to use them, so a tap costs one reduction of
numbers that the model needed anyway. Other rows go through the fused kernel.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from headentropy.engine.blocks import Block, Indices
from headentropy.engine.cache import PAGE
from headentropy.engine.scheduler import pages_for

TILE_ROWS, TILE_SCORES = 256, 1 << 21  # what stays in a processor's caches


@dataclass(frozen=True)
class Layer:
    """One layer's cache, and all that shapes its scores."""

    keys: Tensor  # [pages, KV heads, d, PAGE]
    values: Tensor  # [pages, KV heads, PAGE, d]
    scaling: float
    window: int | None
    softcap: float | None
    sinks: Tensor | None  # [H]

    @property
    def plain(self) -> bool:
        """Whether the fused kernel computes this layer's attention."""
        return self.softcap is None and self.sinks is None


def fused(query: Tensor, layer: Layer, block: Block, indices: Indices) -> Tensor:
    """[B, H, R, d] from the queries [B, H, R, d], without keeping the weights."""
    if query.is_cpu and query.dtype == torch.bfloat16:  # three times as fast as the fused kernel
        return _by_products(query, layer, block, indices)
    keys = _keys(layer, block, indices).mT.to(query.dtype, memory_format=torch.contiguous_format)
    # Given a mask and grouped heads together, CUDA would fall back on forming the weights.
    group = query.shape[1] // keys.shape[1]
    keys, values = (x.repeat_interleave(group, 1) for x in (keys, _values(layer, block)))
    bias = indices.bias(block, layer.window, query.dtype)
    return F.scaled_dot_product_attention(query, keys, values, bias, scale=layer.scaling)


def _by_products(query: Tensor, layer: Layer, block: Block, indices: Indices) -> Tensor:
    """The same, a tile of rows and heads at a time, with the arithmetic of eager attention."""
    keys, values = _keys(layer, block, indices).to(query.dtype), _values(layer, block)
    bias = indices.bias(block, layer.window, query.dtype)
    size, heads, height, depth = query.shape
    query = query.unflatten(1, (keys.shape[1], -1))  # [B, KV heads, group, R, d]
    output = values.new_empty(*query.shape[:-1], values.shape[-1])
    starts = [strip.start for strip in block.strips]
    for row in range(0, height, TILE_ROWS):
        rows = slice(row, min(row + TILE_ROWS, height))
        seen = min(pages_for(max(starts) + rows.stop) * PAGE, block.width)
        masked = slice(0 if layer.window else min(starts) + row * (size == 1), seen)
        most = max(TILE_SCORES // (size * query.shape[2] * (rows.stop - row) * seen), 1)
        tiles = (query[..., rows, :], keys[..., :seen], values[:, :, :seen], output[..., rows, :])
        for q, k, v, result in zip(*(x.split(most, 1) for x in tiles), strict=True):
            k, v = k.flatten(0, 1), v.flatten(0, 1)
            q = q.reshape(len(k), -1, depth)
            scores = torch.baddbmm(bias[0, 0, 0, 0], q, k, beta=0, alpha=layer.scaling)
            scores.view(size, -1, rows.stop - row, seen)[..., masked].add_(bias[:, :, rows, masked])
            result.copy_((torch.softmax(scores, -1, out=scores) @ v).view_as(result))
    return output.view(size, heads, height, -1)


def weights(query: Tensor, layer: Layer, block: Block, indices: Indices) -> Tensor:
    """[B, H, R, K] in float32, and one more column for a sink, from the queries [B, H, R, d]."""
    size, heads, height, depth = query.shape
    kv_heads = layer.keys.shape[1]
    query = query.float() * layer.scaling
    if height == 1:
        # A page's scores are its d rows weighted by the query, which is what `embedding_bag`
        # computes: in place, at the speed of memory, where a matrix product would need a copy.
        index, offsets = indices.bags(block, kv_heads, depth, heads // kv_heads, True)
        repeated = query.expand(-1, -1, block.width // PAGE, -1).flatten()
        scores = _weighted_sums(layer.keys, index, offsets, repeated)
    else:
        scores = query.reshape(size, kv_heads, -1, depth) @ _keys(layer, block, indices)
    scores = scores.view(size, heads, height, block.width)
    if layer.softcap is not None:
        scores.div_(layer.softcap).tanh_().mul_(layer.softcap)
    scores += indices.bias(block, layer.window, scores.dtype)
    if layer.sinks is not None:
        sinks = layer.sinks.float().view(1, heads, 1, 1).expand(size, -1, height, -1)
        scores = torch.cat([scores, sinks], -1)
    return scores.softmax(-1)


def mix(weights: Tensor, layer: Layer, block: Block, indices: Indices) -> Tensor:
    """[B, H, R, d]: the values, weighted."""
    size, heads, height, _ = weights.shape
    kv_heads = layer.values.shape[1]
    weights = weights[..., : block.width].to(layer.values.dtype)
    if height == 1:
        index, offsets = indices.bags(block, kv_heads, PAGE, heads // kv_heads, False)
        mixed = _weighted_sums(layer.values, index, offsets, weights.flatten())
    else:
        mixed = weights.reshape(size, kv_heads, -1, block.width) @ _values(layer, block)
    return mixed.view(size, heads, height, -1)


def _weighted_sums(pages: Tensor, index: Tensor, offsets: Tensor, factors: Tensor) -> Tensor:
    rows = pages.flatten(0, 2)
    return F.embedding_bag(index, rows, offsets, mode="sum", per_sample_weights=factors)


def _keys(layer: Layer, block: Block, indices: Indices) -> Tensor:
    """[B, KV heads, d, K]"""
    _, heads, depth, _ = layer.keys.shape
    rows = layer.keys.flatten(0, 2).index_select(0, indices.rows(block, heads, depth))
    return rows.view(block.size, heads, depth, block.width)


def _values(layer: Layer, block: Block) -> Tensor:
    """[B, KV heads, K, d]"""
    _, heads, _, depth = layer.values.shape
    pages = layer.values.index_select(0, block.table.flatten())
    pages = pages.view(block.size, -1, heads, PAGE, depth).transpose(1, 2)
    return pages.reshape(block.size, heads, block.width, depth)
