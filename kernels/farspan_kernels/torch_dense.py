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

DTYPES = (torch.float32, torch.bfloat16, torch.float16)

MIN_ROWS = 8
MIN_SCORES = 32768
"""The rows and the scores, per KV head, from which separate products beat the fused kernel."""

TILE_SCORES = 1 << 21
"""The scores held at once, over all heads: 8 MiB, which stays in the processor's cache."""

MAX_LOG_SUM = 60.0
"""float32 reaches e**-87 to e**88, so within this bound no weight that matters is lost."""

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
            if result := attention_by_products(rows, keys, values, scale):
                return result
    output, log_sum = fused_attention(rows[None], keys[None], values[None], scale=scale)
    return output[0], log_sum[0]


def attention_by_products(
    rows: Tensor, keys: Tensor, values: Tensor, scale: float
) -> tuple[Tensor, Tensor] | None:
    """`dense_attention` in tiles of keys, or None if the scores range too widely for it.

    Softmax subtracts the top score only to stay within range. Checking the range afterwards
    gives the same precision, saves two passes over the scores and lets tiles simply add up.
    Where a layer's scores all lie far from zero, the first keys show by how much.
    """
    kv_heads, count, _ = rows.shape
    columns = (rows * (scale / math.log(2))).mT.contiguous()  # torch's exp2 is faster than exp
    tile = max(TILE_SCORES // (kv_heads * count) // 256, 1) * 256
    # Keys and values are multiplied as they lie, so that nothing large is repacked.
    scores = torch.bmm(keys[:, :tile], columns)
    top = scores[:, :16].amax(1, keepdim=True)
    offset = top if float(top.abs().max()) > MAX_LOG_SUM / 2 else None
    output, total = _weigh(scores, offset, values[:, :tile])
    for start in range(tile, keys.shape[1], tile):
        window = slice(start, start + tile)
        scores = torch.bmm(keys[:, window], columns)
        more_output, more_total = _weigh(scores, offset, values[:, window])
        output += more_output
        total += more_total
    log_sum = total.log()
    if not float(log_sum.abs().max()) <= MAX_LOG_SUM:
        return None
    if offset is not None:
        log_sum.add_(offset[:, 0], alpha=math.log(2))
    return output.div_(total[..., None]), log_sum


def _weigh(scores: Tensor, offset: Tensor | None, values: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's weighted sum of values, and its total weight. It overwrites the scores."""
    weights = (scores if offset is None else scores.sub_(offset)).exp2_()
    kv_heads, length, count = weights.shape
    # torch vectorises a sum only over a wide inner dimension: put keys side by side.
    fold = math.gcd(length, 16)
    total = weights.view(kv_heads, -1, fold * count).sum(1).view(kv_heads, fold, count).sum(1)
    return torch.bmm(weights.mT, values), total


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
