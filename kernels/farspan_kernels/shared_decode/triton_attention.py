"""Run a `WorkList` with Triton: one query per request, in two launches of fixed size."""

import math

import torch
from torch import Tensor

from farspan_kernels.shared_decode.checks import check_attention
from farspan_kernels.shared_decode.triton_kernels import attend_items, merge_partials
from farspan_kernels.shared_decode.work_list import (
    DTYPES,
    HEAD_SIZES,
    WorkList,
    max_partials,
    tile_rows,
    workspace_size,
)

PROGRAMS = 1024
"""A few for each multiprocessor of a large GPU. Those that find no item leave at once."""


def decode_attention(
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    work: WorkList,
    scale: float,
    *,
    output: Tensor,
    workspace: Tensor,
) -> None:
    """Attend `query` [requests, heads, head_size] into `output`, of the same shape and dtype.

    `keys` and `values` are [pages, kv_heads, page_size, head_size] in any physical order, and
    already hold this step's tokens. `workspace` is float32 scratch of `workspace_size` elements.
    """
    check_attention(
        query,
        keys,
        values,
        tokens=len(work.block_table),
        page_size=work.page_size,
        group_size=work.group_size,
        dtypes=DTYPES,
    )
    _check_buffers(query, work, output, workspace)
    requests, heads, head_size = query.shape
    kv_heads = keys.shape[1]
    # Sized for the largest batch, so that a graph stays in bounds whatever it is replayed on.
    log_sums = workspace[max_partials(work.max_requests) * heads * head_size :]

    attend_items[kv_heads, max(PROGRAMS // kv_heads, 1)](
        query,
        keys,
        values,
        work.block_table,
        work.item_count,
        work.item_tokens,
        work.item_requests,
        work.item_partials,
        workspace,
        log_sums,
        scale / math.log(2),
        *query.stride()[:2],
        *keys.stride()[:3],
        *values.stride()[:3],
        work.block_table.stride(0),
        PAGE_SIZE=work.page_size,
        HEAD_SIZE=head_size,
        GROUP_SIZE=work.group_size,
        TILE_ROWS=tile_rows(work.group_size),
        TILE_KEYS=32 if head_size == 256 else 64,
        num_warps=8 if head_size == 256 else 4,
        num_stages=3,
    )
    merge_partials[requests, heads](
        output,
        workspace,
        log_sums,
        work.request_partials,
        *output.stride()[:2],
        HEAD_SIZE=head_size,
        TILE_PARTIALS=16,
    )


def _check_buffers(query: Tensor, work: WorkList, output: Tensor, workspace: Tensor) -> None:
    _, heads, head_size = query.shape
    if head_size not in HEAD_SIZES:
        raise ValueError(f"head_size must be one of {HEAD_SIZES}, got {head_size}")
    if output.shape != query.shape or output.stride(-1) != 1:
        raise ValueError(
            f"output must be {list(query.shape)} like query and dense along head_size, "
            f"got {list(output.shape)} with strides {output.stride()}"
        )
    if output.dtype != query.dtype:
        raise TypeError(f"output must be {query.dtype} like query, got {output.dtype}")
    if workspace.dtype != torch.float32:
        raise TypeError(f"workspace must be torch.float32, got {workspace.dtype}")
    size = workspace_size(work.max_requests, heads, head_size)
    if workspace.stride() != (1,) or len(workspace) < size:
        raise ValueError(f"workspace must be dense and [{size}], got {list(workspace.shape)}")
