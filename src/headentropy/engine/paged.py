"""Attention of one block of rows on an NVIDIA GPU, by a kernel that reads the pages in place."""

import functools
import logging

import torch
from torch import Tensor

from headentropy.engine.attention import Layer
from headentropy.engine.blocks import Block, Strip
from headentropy.engine.cache import PAGE
from headentropy.engine.sequence import Running
from headentropy.engine.taps import Request

log = logging.getLogger(__name__)

TILE_BYTES = 1 << 14  # of queries, keys or values: five tiles fit any GPU's shared memory
TILE_MOST = 64
STAGES = 2


@functools.cache
def runs(device: torch.device, dtype: torch.dtype) -> bool:
    """Triton needs a C compiler at run time, which not every node has, so try it."""
    if device.type != "cuda" or dtype == torch.float64:
        return False
    if torch.version.hip or torch.cuda.get_device_capability(device) < (8, 0):
        return False
    pages = torch.zeros(1, 1, PAGE, PAGE, device=device, dtype=dtype)
    sequence = Running(0, Request([0]), ())
    sequence.pages = sequence.rows = [0]
    rows, block = pages[0, :, :1], Block([Strip(sequence, 0, 1, 0)], device)
    try:
        attend(rows, Layer(pages, pages, 1.0, None, None, None), block, rows.clone(), False, False)
    except Exception as error:  # from Triton's import, its compilers or the driver
        log.warning("attention will be slower, because Triton does not run here: %s", error)
        return False
    return True


def attend(
    query: Tensor, layer: Layer, block: Block, output: Tensor, norms: bool, weights: bool
) -> tuple[Tensor | None, Tensor | None]:
    """Write the block's rows of `output` [N, H, d], from the step's queries [N, H, d].

    Gives, where asked, the norms [B, R, H] of the weights and the weights [B, H, R, K].
    """
    from headentropy.engine import kernel

    _, heads, depth = query.shape
    kv_heads, group = layer.keys.shape[1], heads // layer.keys.shape[1]
    query = query if query.stride(2) == 1 else query.contiguous()
    columns = block.width + (layer.sinks is not None)
    lengths = scores = None
    if norms:
        lengths = query.new_empty(block.size, block.height, heads, dtype=torch.float32)
    if weights:
        shape = block.size, heads, block.height, columns
        scores = query.new_full(shape, -torch.inf, dtype=torch.float32)
        if layer.sinks is not None:
            scores[..., -1] = layer.sinks[:, None]
    padded = _tile(max(depth, output.shape[2]))
    fitting = TILE_BYTES // (padded * layer.keys.element_size())
    keys = _tile(min(fitting, TILE_MOST))
    rows = min(_tile(block.height * group), keys)
    with torch.cuda.device_of(query):
        kernel.attend[-(-block.height * group // rows), kv_heads, block.size](
            *(query, layer.keys, layer.values, layer.sinks),
            *(block.table, block.position, block.tokens),
            *(output, lengths, scores),
            *query.stride()[:2],
            *(block.height, block.table.shape[1], columns, layer.window or block.width),
            *(float(layer.scaling), layer.softcap and float(layer.softcap)),
            *(heads, group, depth, output.shape[2], PAGE, padded, rows, keys),
            num_stages=STAGES if fitting >= 16 else 1,
        )
    return lengths, None if scores is None else scores.softmax(-1)


def _tile(size: int) -> int:
    """Triton multiplies matrices whose sides are powers of two, from 16 on."""
    return max(1 << (max(size, 1) - 1).bit_length(), 16)
