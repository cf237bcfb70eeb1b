# Triton's parameters are pointers and constants that Python's types cannot describe.
# mypy: disable-error-code="no-untyped-def, untyped-decorator"
"""The three kernels of a sparse chunk. None is compiled anew for another length."""

import triton
import triton.language as tl

from farspan_kernels.sparse_prefill import chunks
from farspan_kernels.triton_tiles import attend_run, fold, locate

BLOCK = tl.constexpr(chunks.BLOCK)
LOG_BLOCK = tl.constexpr(chunks.BLOCK.bit_length() - 1)
NEAR_BLOCKS = tl.constexpr(chunks.NEAR_BLOCKS)


@triton.jit(do_not_specialize=["length"], do_not_specialize_on_alignment=["pages"])
def take_means(
    keys,  # [pages, kv_heads, PAGE_SIZE, HEAD_SIZE]
    values,  # like keys
    pages,
    means,  # [2, kv_heads, blocks, HEAD_SIZE]
    length,
    page_stride,
    head_stride,
    token_stride,
    PAGE_SIZE: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    TILE_KEYS: tl.constexpr,
):
    """Grid: (blocks, kv_heads). A tile is a block."""
    block, kv_head = tl.program_id(0), tl.program_id(1).to(tl.int64)
    start = block * BLOCK
    offsets = locate(
        pages, start, length, page_stride, token_stride, PAGE_SIZE, HEAD_SIZE, TILE_KEYS
    )
    offsets += kv_head * head_stride
    written = start + tl.arange(0, BLOCK)[:, None] < length
    target = means + (kv_head * tl.num_programs(0) + block) * HEAD_SIZE + tl.arange(0, HEAD_SIZE)
    key = tl.sum(tl.load(keys + offsets, written, other=0.0).to(tl.float32), 0) / BLOCK
    tl.store(target, key.to(means.dtype.element_ty))
    value = tl.sum(tl.load(values + offsets, written, other=0.0).to(tl.float32), 0) / BLOCK
    target += tl.num_programs(1) * tl.num_programs(0) * HEAD_SIZE
    tl.store(target, value.to(means.dtype.element_ty))


@triton.jit
def _load_tile(query, position, start, length, token_stride, HEAD_SIZE: tl.constexpr):
    """Rows outside the chunk repeat its first or last query, so that none needs a mask."""
    token = tl.minimum(tl.maximum(position, start), length - 1) - start
    offsets = token.to(tl.int64)[:, None] * token_stride + tl.arange(0, HEAD_SIZE)[None, :]
    return tl.load(query + offsets)


@triton.jit
def _load_means(means, block, stop, HEAD_SIZE: tl.constexpr):
    offsets = block[:, None] * HEAD_SIZE + tl.arange(0, HEAD_SIZE)[None, :]
    return tl.load(means + offsets, block[:, None] < stop, other=0.0)


@triton.jit(do_not_specialize=["start", "length", "blocks"])
def select_blocks(
    query,  # [queries, heads, HEAD_SIZE]
    means,
    dropped,  # [heads, tiles, blocks]
    kept,  # like dropped
    counts,  # [heads, tiles]
    least,  # how far below a query's best, as an unscaled score, a block may be and stay
    start,
    length,
    blocks,
    query_token_stride,
    query_head_stride,
    HEAD_SIZE: tl.constexpr,
    GROUP_SIZE: tl.constexpr,
    DENSE_TOKENS: tl.constexpr,
    TILE_KEYS: tl.constexpr,
):
    """Grid: (tiles, heads)."""
    head = tl.program_id(1).to(tl.int64)
    tile, row = start // BLOCK + tl.program_id(0), head * tl.num_programs(0) + tl.program_id(0)
    position = tile * BLOCK + tl.arange(0, BLOCK)
    query += head * query_head_stride
    rows = _load_tile(query, position, start, length, query_token_stride, HEAD_SIZE)
    means += head // GROUP_SIZE * blocks * HEAD_SIZE

    best = tl.full([BLOCK], float("-inf"), tl.float32)
    for first in range(0, tile, TILE_KEYS):
        block = first + tl.arange(0, TILE_KEYS)
        scores = tl.dot(rows, tl.trans(_load_means(means, block, tile, HEAD_SIZE)))
        best = tl.maximum(best, tl.max(tl.where(block[None, :] < tile, scores, float("-inf")), 1))

    count = 0
    for first in range(0, tile, TILE_KEYS):
        block = first + tl.arange(0, TILE_KEYS)
        scores = tl.dot(rows, tl.trans(_load_means(means, block, tile, HEAD_SIZE)))
        far = (block > 0) & (block < tile - NEAR_BLOCKS) & (tile * BLOCK >= DENSE_TOKENS)
        drop = far & (tl.max(scores - best[:, None], 0) < least)
        keep = (~drop & (block < tile)).to(tl.int32)
        tl.store(dropped + row * blocks + block, drop, block < tile)
        tl.store(kept + row * blocks + count + tl.cumsum(keep) - 1, block, keep > 0)
        count += tl.sum(keep)
    tl.store(counts + row, count)


@triton.jit(
    do_not_specialize=["start", "length", "blocks"], do_not_specialize_on_alignment=["pages"]
)
def attend_blocks(
    query,
    keys,
    values,
    pages,
    mean_keys,
    mean_values,
    dropped,
    kept,
    counts,
    output,  # like query
    scale,
    start,
    length,
    blocks,
    query_token_stride,
    query_head_stride,
    output_token_stride,
    output_head_stride,
    page_stride,
    head_stride,
    token_stride,
    PAGE_SIZE: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    GROUP_SIZE: tl.constexpr,
    TILE_KEYS: tl.constexpr,
):
    """Grid: (tiles, heads), so that programs which run together find one head's keys in L2."""
    head = tl.program_id(1).to(tl.int64)
    index = tl.num_programs(0) - 1 - tl.program_id(0)  # the longest first
    tile, row = start // BLOCK + index, head * tl.num_programs(0) + index
    position = tile * BLOCK + tl.arange(0, BLOCK)
    query += head * query_head_stride
    rows = _load_tile(query, position, start, length, query_token_stride, HEAD_SIZE)
    keys += head // GROUP_SIZE * head_stride
    values += head // GROUP_SIZE * head_stride

    stop = tl.minimum(tile * BLOCK + BLOCK, length)
    top, total, summed = attend_run(
        rows,
        tl.minimum(position + 1, stop),
        keys,
        values,
        pages,
        tile * BLOCK,
        stop,
        scale,
        page_stride,
        token_stride,
        PAGE_SIZE,
        TILE_KEYS,
        1,
    )

    PARTS: tl.constexpr = BLOCK.value // TILE_KEYS
    kept += row * blocks
    count = tl.load(counts + row)
    for part in range(count * PARTS):
        first = tl.load(kept + part // PARTS) * BLOCK + part % PARTS * TILE_KEYS
        offsets = locate(
            pages, first, length, page_stride, token_stride, PAGE_SIZE, HEAD_SIZE, TILE_KEYS
        )
        scores = tl.dot(rows, tl.trans(tl.load(keys + offsets)))
        top, total, summed = fold(scores, scale, tl.load(values + offsets), top, total, summed)

    mean_keys += head // GROUP_SIZE * blocks * HEAD_SIZE
    mean_values += head // GROUP_SIZE * blocks * HEAD_SIZE
    for first in tl.range(0, tl.where(count < tile, tile, 0), TILE_KEYS, num_stages=2):
        block = first + tl.arange(0, TILE_KEYS)
        stands_in = tl.load(dropped + row * blocks + block, block < tile, other=0)
        copies = tl.where(stands_in, LOG_BLOCK / scale, float("-inf"))
        scores = tl.dot(rows, tl.trans(_load_means(mean_keys, block, tile, HEAD_SIZE)))
        value = _load_means(mean_values, block, tile, HEAD_SIZE)
        top, total, summed = fold(scores + copies[None, :], scale, value, top, total, summed)

    token = (position - start).to(tl.int64)[:, None]
    target = output + token * output_token_stride + head * output_head_stride
    tl.store(
        target + tl.arange(0, HEAD_SIZE)[None, :],
        (summed / total[:, None]).to(output.dtype.element_ty),
        (token >= 0) & (position[:, None] < length),
    )
