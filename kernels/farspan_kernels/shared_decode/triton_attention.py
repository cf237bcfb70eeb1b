"""Run a `WorkList` with Triton, in two launches of fixed size."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from farspan_kernels.checks import check_attention, check_descales, check_for_triton, check_output
from farspan_kernels.launch import DTYPES, FP8, Gpu, Launch, gpu_of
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
    descales: tuple[Tensor, Tensor, Tensor] | None = None,
) -> None:
    """Attend the taken requests' rows of `query` [tokens, heads, head_size] into `output`.

    Other rows of `output` stay as they are. `keys` and `values` are
    [pages, kv_heads, page_size, head_size] in any physical order, and already hold this step's
    tokens. `workspace` is float32 scratch of `workspace_size` elements.

    In fp8, `descales` are the factors that give the true query, keys and values, as in
    FlashAttention: each is one float32, or one for each KV head. `output` has 16 bits.
    """
    check_attention(
        query,
        keys,
        values,
        tokens=len(query),
        page_size=work.page_size,
        group_size=work.group_size,
        dtypes=(*DTYPES, FP8),
    )
    check_descales(descales, keys)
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
        *(descales or (None, None, None)),
        *query.stride()[:2],
        *keys.stride()[:3],
        work.block_table.stride(0),
        PAGE_SIZE=work.page_size,
        HEAD_SIZE=head_size,
        GROUP_SIZE=work.group_size,
        MAX_QUERIES=work.max_queries,
        DESCALES=descales and tuple(descale.numel() for descale in descales),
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


def launches_to_time(gpu: Gpu, head_size: int, tile_rows: int) -> list[Launch]:
    """The default, and then its neighbours. Some may not fit in a GPU's shared memory."""
    default = default_launch(gpu, head_size, tile_rows)
    launches = (
        default,
        replace(default, tile_keys=2 * default.tile_keys, stages=3),
        replace(default, tile_keys=max(default.tile_keys // 2, 16)),
        replace(default, warps=8 if default.warps == 4 else 4),
        replace(default, stages=3 if default.stages == 5 else 5),
    )
    return list(dict.fromkeys(launches))


def _check_workspace(workspace: Tensor, size: int) -> None:
    if workspace.dtype != torch.float32:
        raise TypeError(f"workspace must be torch.float32, got {workspace.dtype}")
    if workspace.stride() != (1,) or len(workspace) < size:
        raise ValueError(f"workspace must be dense and [{size}], got {list(workspace.shape)}")
