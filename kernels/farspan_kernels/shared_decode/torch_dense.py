"""Unmasked attention of dense matrices on the CPU, by the faster of two routes.

torch's fused kernel multiplies with MKL, which leaves AVX-512 unused on AMD. There, oneDNN's
products are about twice as fast once there are enough rows to fill them.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor

MIN_ROWS = 8
MIN_SCORES = 32768
"""The rows and the scores, per KV head, from which separate products beat the fused kernel."""

TILE_SCORES = 1 << 21
"""The scores held at once, over all heads: 8 MiB, which stays in the processor's cache."""

fused_attention = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu


def dense_attention(
    rows: Tensor, keys: Tensor, values: Tensor, scale: float
) -> tuple[Tensor, Tensor]:
    """Attend `rows` [kv_heads, rows, head_size] to `keys` and `values` [kv_heads, keys, head_size].

    Returns the output, shaped like `rows`, and the log-sum-exp of each row's scores.
    """
    if (
        rows.dtype == torch.float32
        and rows.shape[1] >= MIN_ROWS
        and rows.shape[1] * keys.shape[1] >= MIN_SCORES
        and _onednn_keeps_float32()
    ):
        with _onednn_products():
            return attention_by_products(rows, keys, values, scale)
    output, log_sum = fused_attention(rows[None], keys[None], values[None], scale=scale)
    return output[0], log_sum[0]


def attention_by_products(
    rows: Tensor, keys: Tensor, values: Tensor, scale: float
) -> tuple[Tensor, Tensor]:
    """`dense_attention` in tiles of keys, with scores in base 2, where torch's exp is faster."""
    kv_heads, count, _ = rows.shape
    columns = (rows * (scale / math.log(2))).mT
    tile = max(TILE_SCORES // (kv_heads * count) // 256, 1) * 256
    tiles = [
        _tile(columns, keys[:, start : start + tile], values[:, start : start + tile])
        for start in range(0, keys.shape[1], tile)
    ]
    output, top, total = tiles[0]
    for more, more_top, more_total in tiles[1:]:
        new_top = top.maximum(more_top)
        old, new = (top - new_top).exp2_(), (more_top - new_top).exp2_()
        output.mul_(old[..., None]).addcmul_(more, new[..., None])
        top, total = new_top, total * old + more_total * new
    return output.div_(total[..., None]), total.log().add_(top, alpha=math.log(2))


def _tile(columns: Tensor, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The weighted values, and each row's top score and total weight."""
    # Keys and values are multiplied as they lie, so only the few query rows are repacked.
    scores = torch.bmm(keys, columns)
    kv_heads, length, count = scores.shape
    # torch vectorises a reduction only over a wide inner dimension: put keys side by side.
    fold = math.gcd(length, 16)
    wide = scores.view(kv_heads, -1, fold * count)
    top = wide.amax(1).view(kv_heads, fold, count).amax(1)
    wide.sub_(top.repeat(1, fold)[:, None]).exp2_()
    total = wide.sum(1).view(kv_heads, fold, count).sum(1)
    return torch.bmm(scores.mT, values), top, total


@contextmanager
def _onednn_products() -> Iterator[None]:
    """torch sends float32 products to oneDNN only if it may round them to bfloat16."""
    matmul = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, matmul.fp32_precision = matmul.fp32_precision, "bf16"
    try:
        yield
    finally:
        matmul.fp32_precision = before


@cache
def _onednn_keeps_float32() -> bool:
    """oneDNN uses that permission only with AMX. A product of 20-bit numbers confirms it."""
    if not torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported():
        return False
    numbers = torch.full((2, 1024, 64), 1 + 2**-20, dtype=torch.float32)
    identity = torch.eye(64, dtype=torch.float32).repeat(2, 1, 1)
    with _onednn_products():
        return torch.equal(torch.bmm(numbers, identity), numbers)
