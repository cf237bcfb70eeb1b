"""Argument checks common to every version. They read shapes and dtypes, never values."""

import torch
from torch import Tensor

from farspan_kernels.launch import DTYPES, FP8, HEAD_SIZES


def check_pages(block_table: Tensor, lengths: Tensor, page_size: int) -> None:
    if block_table.ndim != 2 or block_table.shape[1] == 0:
        raise ValueError(f"block_table must be [requests, pages], got {list(block_table.shape)}")
    if lengths.shape != block_table.shape[:1]:
        raise ValueError(
            f"lengths must be [{len(block_table)}], one per row of block_table, "
            f"got {list(lengths.shape)}"
        )
    for name, tensor in (("block_table", block_table), ("lengths", lengths)):
        if tensor.dtype not in (torch.int32, torch.int64):
            raise TypeError(f"{name} must be int32 or int64, got {tensor.dtype}")
    if page_size < 1:
        raise ValueError(f"page_size must be at least 1, got {page_size}")


def check_attention(
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    *,
    tokens: int,
    page_size: int,
    group_size: int,
    dtypes: tuple[torch.dtype, ...],
) -> None:
    """Check a layer's tensors against each other and against the sizes that were planned."""
    if query.ndim != 3 or len(query) != tokens:
        raise ValueError(f"query must be [{tokens}, heads, head_size], got {list(query.shape)}")
    _, heads, head_size = query.shape
    if keys.shape[2:] != (page_size, head_size):
        raise ValueError(
            f"keys must be [pages, kv_heads, {page_size}, {head_size}], got {list(keys.shape)}"
        )
    if values.shape != keys.shape:
        raise ValueError(f"values must be {list(keys.shape)} like keys, got {list(values.shape)}")
    if heads != keys.shape[1] * group_size:
        raise ValueError(
            f"query has {heads} heads, but the plan is for {group_size} to each of "
            f"{keys.shape[1]} KV heads"
        )
    if query.dtype not in dtypes:
        raise TypeError(f"query must be {' or '.join(map(str, dtypes))}, got {query.dtype}")
    for name, tensor in (("keys", keys), ("values", values)):
        if tensor.dtype != query.dtype:
            raise TypeError(f"{name} must be {query.dtype} like query, got {tensor.dtype}")
        if tensor.device != query.device:
            raise ValueError(f"{name} must be on {query.device} like query, got {tensor.device}")
    for name, tensor in (("query", query), ("keys", keys), ("values", values)):
        if tensor.stride(-1) != 1:
            raise ValueError(f"{name} must be dense along head_size, got strides {tensor.stride()}")


def check_output(output: Tensor, query: Tensor) -> None:
    if output.shape != query.shape or output.stride(-1) != 1:
        raise ValueError(
            f"output must be {list(query.shape)} like query and dense along head_size, "
            f"got {list(output.shape)} with strides {output.stride()}"
        )
    if query.dtype == FP8:
        if output.dtype not in DTYPES:
            raise TypeError(f"output must be {' or '.join(map(str, DTYPES))}, got {output.dtype}")
    elif output.dtype != query.dtype:
        raise TypeError(f"output must be {query.dtype} like query, got {output.dtype}")


def check_descales(descales: tuple[Tensor, ...] | None, keys: Tensor) -> None:
    if (descales is None) == (keys.dtype == FP8):
        raise ValueError(f"descales must be given for {FP8} and only for it, got {keys.dtype}")
    for descale in descales or ():
        if descale.numel() not in (1, keys.shape[1]) or not descale.is_contiguous():
            raise ValueError(
                f"a descale must be one number or a dense [{keys.shape[1]}], "
                f"got {list(descale.shape)}"
            )


def check_for_triton(keys: Tensor, values: Tensor) -> None:
    if keys.shape[-1] not in HEAD_SIZES:
        raise ValueError(f"head_size must be one of {HEAD_SIZES}, got {keys.shape[-1]}")
    if values.stride() != keys.stride():
        raise ValueError(f"values must have keys' strides {keys.stride()}, got {values.stride()}")
