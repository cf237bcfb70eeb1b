"""Sparse prefill on a GPU."""

import math

import torch
from torch import Tensor

from farspan_kernels.checks import check_for_triton, check_output
from farspan_kernels.launch import DTYPES, Gpu, Launch, gpu_of
from farspan_kernels.sparse_prefill import chunks
from farspan_kernels.sparse_prefill.chunks import Chunk, Selection
from farspan_kernels.sparse_prefill.triton_kernels import attend_blocks, select_blocks, take_means


def select(
    query: Tensor, keys: Tensor, values: Tensor, chunk: Chunk, scale: float, threshold: float
) -> Selection:
    """`query` is [chunk.queries, heads, head_size]. The cache already holds the chunk's tokens."""
    chunk.check(query, keys, values, DTYPES)
    check_for_triton(keys, values)
    chunks.check_threshold(threshold)
    (_, kv_heads, page_size, head_size), heads = keys.shape, query.shape[1]
    selection = empty_selection(query, kv_heads, chunk.tiles)
    blocks = selection.kept.shape[2]
    take_means[blocks, kv_heads](
        keys,
        values,
        chunk.pages,
        selection.means,
        chunk.length,
        *keys.stride()[:3],
        PAGE_SIZE=page_size,
        HEAD_SIZE=head_size,
        **Launch(chunks.BLOCK, 8, 1).options,
    )
    select_blocks[len(chunk.tiles), heads](
        query,
        selection.means,
        selection.dropped,
        selection.kept,
        selection.counts,
        math.log(threshold) / scale if threshold else -math.inf,
        chunk.start,
        chunk.length,
        blocks,
        *query.stride()[:2],
        HEAD_SIZE=head_size,
        GROUP_SIZE=heads // kv_heads,
        DENSE_TOKENS=chunks.DENSE_TOKENS,
        **_selecting(gpu_of(query.device), head_size).options,
    )
    return selection


def _selecting(gpu: Gpu, head_size: int) -> Launch:
    return Launch(32 if head_size == 256 and not gpu.is_roomy else 64, 8, 2)


def empty_selection(query: Tensor, kv_heads: int, tiles: range) -> Selection:
    """All the memory that a chunk needs beside its inputs and its output."""
    _, heads, head_size = query.shape
    shape = heads, len(tiles), max(tiles[-1], 1)
    return Selection(
        query.new_empty(2, kv_heads, shape[2], head_size),
        query.new_empty(shape, dtype=torch.bool),
        query.new_empty(shape, dtype=torch.int32),
        query.new_empty(shape[:2], dtype=torch.int32),
    )


def attend(
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    chunk: Chunk,
    scale: float,
    selection: Selection,
    *,
    output: Tensor,
    launch: Launch | None = None,
) -> None:
    """Attend `query` into `output`, of the same shape and dtype."""
    chunk.check(query, keys, values, DTYPES)
    check_for_triton(keys, values)
    check_output(output, query)
    (_, kv_heads, page_size, head_size), heads = keys.shape, query.shape[1]
    shape = heads, len(chunk.tiles), max(chunk.tiles[-1], 1)
    if selection.kept.shape != shape:
        raise ValueError(f"selection must be for {list(shape)}, got {list(selection.kept.shape)}")
    attend_blocks[len(chunk.tiles), heads](
        query,
        keys,
        values,
        chunk.pages,
        *selection.means,
        selection.dropped,
        selection.kept,
        selection.counts,
        output,
        scale / math.log(2),
        chunk.start,
        chunk.length,
        shape[2],
        *query.stride()[:2],
        *output.stride()[:2],
        *keys.stride()[:3],
        PAGE_SIZE=page_size,
        HEAD_SIZE=head_size,
        GROUP_SIZE=heads // kv_heads,
        **(launch or default_launch(gpu_of(query.device), head_size)).options,
    )


def default_launch(gpu: Gpu, head_size: int) -> Launch:
    """Chosen from compiled code: tiles load ahead, within the shared memory."""
    if head_size == 256:
        return Launch(32, 8, 7) if gpu.is_roomy else Launch(16, 8, 4)
    return Launch(64, 8, 7 if gpu.is_roomy else 4)
