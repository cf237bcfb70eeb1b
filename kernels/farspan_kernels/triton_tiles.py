# Triton's parameters are pointers and constants that Python's types cannot describe.
# mypy: disable-error-code="no-untyped-def, untyped-decorator"
"""Steps that the kernels have in common. Scores and log-sums are in base 2."""

import triton
import triton.language as tl


@triton.jit
def locate(
    pages,  # one row of the block table
    start,
    stop,
    page_stride,
    token_stride,
    PAGE_SIZE: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    TILE_KEYS: tl.constexpr,
):
    """Offsets [TILE_KEYS, HEAD_SIZE] of the tokens from `start`. Those past `stop` must be masked.

    Where a page is a whole number of tiles, `start` must be one too.
    """
    token, channel = tl.arange(0, TILE_KEYS), tl.arange(0, HEAD_SIZE)[None, :]
    if PAGE_SIZE % TILE_KEYS == 0:
        page = tl.load(pages + start // PAGE_SIZE, start < stop, other=0).to(tl.int64)
        first = page * page_stride + (start % PAGE_SIZE) * token_stride
        offsets = first + (token[:, None] * token_stride + channel)
    else:
        position = start + token
        page = tl.load(pages + position // PAGE_SIZE, position < stop, other=0).to(tl.int64)
        offsets = (page * page_stride + (position % PAGE_SIZE) * token_stride)[:, None] + channel
    return offsets


@triton.jit
def widen(tile):
    """float16 holds every fp8 value, and Hopper's fp8 products would sum with too few bits."""
    if tile.dtype == tl.float8e4nv:
        tile = tile.to(tl.float16)
    return tile


@triton.jit
def fold(scores, scale, value, top, total, output):
    """One step of the online softmax. Each row must have had a finite score by its end."""
    new_top = tl.maximum(top, tl.max(scores, 1) * scale)
    weights = tl.exp2(scores * scale - new_top[:, None])
    decay = tl.exp2(top - new_top)
    output = tl.dot(weights.to(value.dtype), value, output * decay[:, None])
    return new_top, total * decay + tl.sum(weights, 1), output


@triton.jit
def attend_run(
    rows,  # [rows, HEAD_SIZE]
    limits,  # [rows]: one past the last position that each may see, past `start` and to `stop`
    keys,  # one KV head's
    values,
    pages,
    start,
    stop,
    scale,
    page_stride,
    token_stride,
    PAGE_SIZE: tl.constexpr,
    TILE_KEYS: tl.constexpr,
    STAGES: tl.constexpr,
):
    """Attend to the positions `start:stop`. Returns the top scores, the totals and the sums."""
    top = tl.full([rows.shape[0]], float("-inf"), tl.float32)
    total = tl.zeros([rows.shape[0]], tl.float32)
    output = tl.zeros(rows.shape, tl.float32)
    for first in tl.range(start, stop, TILE_KEYS, num_stages=STAGES):
        offsets = locate(
            pages, first, stop, page_stride, token_stride, PAGE_SIZE, rows.shape[1], TILE_KEYS
        )
        position = first + tl.arange(0, TILE_KEYS)
        key = widen(tl.load(keys + offsets, position[:, None] < stop, other=0.0))
        scores = tl.dot(rows, tl.trans(key))
        scores = tl.where(position[None, :] < limits[:, None], scores, float("-inf"))
        value = widen(tl.load(values + offsets, position[:, None] < stop, other=0.0))
        top, total, output = fold(scores, scale, value, top, total, output)
    return top, total, output
