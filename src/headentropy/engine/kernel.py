"""Flash attention on the paged cache, which also gives the norm of each row's weights.

Only `paged.py` imports this file: Triton comes with torch's CUDA builds, and not with the others.
"""

import triton
import triton.language as tl


@triton.jit(do_not_specialize=["height", "pages", "columns", "window"])  # type: ignore[untyped-decorator]
def attend(
    queries: tl.tensor,  # [N, H, d]
    keys: tl.tensor,  # [pages, KV heads, d, PAGE]
    values: tl.tensor,  # [pages, KV heads, PAGE, d]
    sinks: tl.tensor,  # [H], or None
    table: tl.tensor,  # [B, pages]
    positions: tl.tensor,  # [B, R]
    tokens: tl.tensor,  # [B, R]
    output: tl.tensor,  # [N, H, d]
    norms: tl.tensor,  # [B, R, H], or None
    scores: tl.tensor,  # [B, H, R, columns], or None
    token_stride: tl.tensor,
    head_stride: tl.tensor,
    height: tl.tensor,
    pages: tl.tensor,
    columns: tl.tensor,
    window: tl.tensor,
    scaling: tl.tensor,
    softcap: tl.tensor,  # or None
    HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    KEY_DEPTH: tl.constexpr,
    VALUE_DEPTH: tl.constexpr,
    PAGE: tl.constexpr,
    DEPTH: tl.constexpr,
    ROWS: tl.constexpr,
    KEYS: tl.constexpr,
) -> None:
    """A program takes ROWS of the (row, head) pairs of one strip that share a KV head."""
    strip, kv_head = tl.program_id(2).to(tl.int64), tl.program_id(1)
    pair = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    real = pair < height * GROUP
    row, head = tl.minimum(pair // GROUP, height - 1), kv_head * GROUP + pair % GROUP
    position = tl.load(positions + strip * height + row).to(tl.int32)
    token = tl.load(tokens + strip * height + row)
    d = tl.arange(0, DEPTH)
    query = queries + token * token_stride + head * head_stride
    q = tl.load(query[:, None] + d[None, :], d[None, :] < KEY_DEPTH, 0.0)

    # The running largest score, and the sums of exp(s - top), of its square, and of it times v.
    top = tl.full([ROWS], -1e30, tl.float32)
    total = tl.zeros([ROWS], tl.float32)
    if sinks is not None:
        top = tl.load(sinks + head).to(tl.float32)
        total += 1
    squares = total
    mixed = tl.zeros([ROWS, DEPTH], tl.float32)
    stop = tl.max(position) + 1
    for start in range(tl.maximum(tl.min(position) + 1 - window, 0) // KEYS * KEYS, stop, KEYS):
        at = tl.multiple_of(start, KEYS) + tl.arange(0, KEYS)
        page = tl.load(table + strip * pages + tl.minimum(at // PAGE, pages - 1)).to(tl.int64)
        page = page * (HEADS // GROUP) + kv_head
        key = keys + page * (KEY_DEPTH * PAGE) + at % PAGE
        k = tl.load(key[None, :] + d[:, None] * PAGE, d[:, None] < KEY_DEPTH, 0.0)
        s = tl.dot(q.to(k.dtype), k, input_precision="ieee") * scaling
        if softcap is not None:
            s = softcap * (2 * tl.sigmoid(2 * s / softcap) - 1)  # tanh
        back = position[:, None] - at[None, :]
        seen = (back >= 0) & (back < window)
        s = tl.where(seen, s, -float("inf"))  # also drops what an unwritten key gave
        if scores is not None:
            score = scores + ((strip * HEADS + head) * height + row) * columns
            tl.store(score[:, None] + at[None, :], s, seen & real[:, None])
        higher = tl.maximum(top, tl.max(s, 1))
        p, shrink = tl.exp(s - higher[:, None]), tl.exp(top - higher)
        top, total = higher, total * shrink + tl.sum(p, 1)
        if norms is not None:
            squares = squares * shrink * shrink + tl.sum(p * p, 1)
        value = values + (page * PAGE + at % PAGE) * VALUE_DEPTH
        written = (at[:, None] < stop) & (d[None, :] < VALUE_DEPTH)
        v = tl.load(value[:, None] + d[None, :], written, 0.0)
        mixed = tl.dot(p.to(v.dtype), v, mixed * shrink[:, None], input_precision="ieee")

    result = output + (token * HEADS + head) * VALUE_DEPTH
    wanted = real[:, None] & (d[None, :] < VALUE_DEPTH)
    tl.store(result[:, None] + d[None, :], mixed / total[:, None], wanted)
    if norms is not None:
        norm = tl.div_rn(tl.sqrt_rn(squares), total)
        tl.store(norms + (strip * height + row) * HEADS + head, norm, real)
