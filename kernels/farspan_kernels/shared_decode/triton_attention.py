"""Run a `WorkList` with Triton, in two launches of fixed size."""

import math

import torch
from torch import Tensor

from farspan_kernels.checks import check_attention, check_for_triton, check_output
from farspan_kernels.launch import DTYPES, Gpu, Launch, gpu_of
from farspan_kernels.shared_decode.triton_kernels import attend_items, merge_partials
from farspan_kernels.shared_decode.work_list import (
    ITEM_FIELDS,
    PARTIAL_QUERIES,
    WorkList,
    workspace_size,
)


def decode_attention(
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    work: WorkList,
    scale: float,
    *,
    output: Tensor,
    workspace: Tensor,
    launch: Launch | None = None,
) -> None:
    """Attend the taken requests' rows of `query` [tokens, heads, head_size] into `output`.

    Other rows of `output` stay as they are. `keys` and `values` are
    [pages, kv_heads, page_size, head_size] in any physical order, and already hold this step's
    tokens. `workspace` is float32 scratch of `workspace_size` elements.
    """
    check_attention(
        query,
        keys,
        values,
        tokens=len(query),
        page_size=work.page_size,
        group_size=work.group_size,
        dtypes=DTYPES,
    )
    check_for_triton(keys, values)
    check_output(output, query)
    _, heads, head_size = query.shape
    _check_workspace(workspace, workspace_size(heads, head_size))
    gpu, kv_heads = gpu_of(query.device), keys.shape[1]
    log_sums = workspace[PARTIAL_QUERIES * heads * head_size :]

    # Twice the programs that fit, so that the GPU evens out items of unlike length.
    attend_items[kv_heads, max(4 * gpu.multiprocessors // kv_heads, 1)](
        query,
        keys,
        values,
        work.block_table,
        work.lengths,
        work.query_starts,
        work.counts,
        work.items,
        work.members,
        work.request_partials,
        workspace,
        log_sums,
        scale / math.log(2),
        *query.stride()[:2],
        *keys.stride()[:3],
        work.block_table.stride(0),
        PAGE_SIZE=work.page_size,
        HEAD_SIZE=head_size,
        GROUP_SIZE=work.group_size,
        MAX_QUERIES=work.max_queries,
        FIELDS=ITEM_FIELDS,
        TILE_ROWS=work.tile_rows,
        **(launch or default_launch(gpu, head_size, work.tile_rows)).options,
    )
    merge_partials[len(work.block_table), heads, work.max_queries](
        output,
        work.query_starts,
        work.request_partials,
        workspace,
        log_sums,
        *output.stride()[:2],
        HEAD_SIZE=head_size,
        MAX_QUERIES=work.max_queries,
        TILE_PARTIALS=32,
    )


def default_launch(gpu: Gpu, head_size: int, tile_rows: int) -> Launch:
    """Chosen from compiled code: tiles load ahead, and two programs fit where they can."""
    if head_size * tile_rows <= 64 * 128:
        return Launch(64, 4, 5)
    if gpu.is_roomy:
        return Launch(32 if head_size == 256 else 64, 8, 5)
    return Launch(16 if head_size == 256 else 32, 8, 3)


def _check_workspace(workspace: Tensor, size: int) -> None:
    if workspace.dtype != torch.float32:
        raise TypeError(f"workspace must be torch.float32, got {workspace.dtype}")
    if workspace.stride() != (1,) or len(workspace) < size:
        raise ValueError(f"workspace must be dense and [{size}], got {list(workspace.shape)}")
