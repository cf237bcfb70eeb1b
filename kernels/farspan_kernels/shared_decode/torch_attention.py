"""Run a `Plan` on the CPU: attend to each span and tail, then merge the parts in float32."""

import torch
from torch import Tensor

from farspan_kernels.checks import check_attention
from farspan_kernels.shared_decode.torch_plan import Plan
from farspan_kernels.torch_dense import DTYPES, dense_attention, fused_attention


def paged_attention(
    query: Tensor, keys: Tensor, values: Tensor, plan: Plan, scale: float
) -> Tensor:
    """Attend `query` [tokens, heads, head_size], and return the same shape and dtype.

    `keys` and `values` are [pages, kv_heads, page_size, head_size] and already hold this step's
    tokens. One stride must lead from token to token, across pages too. It is fastest when keys
    and values lie apart and head by head, so that a run of pages is one dense matrix.
    """
    check_attention(
        query,
        keys,
        values,
        tokens=plan.tokens,
        page_size=plan.page_size,
        group_size=plan.group_size,
        dtypes=DTYPES,
    )
    if not plan.tails:
        return torch.zeros_like(query)
    keys, values = _by_slot("keys", keys), _by_slot("values", values)
    kv_heads, _, head_size = keys.shape
    grouped = torch.unflatten(query, 1, (kv_heads, -1)).transpose(0, 1).contiguous()

    def queries(tokens: Tensor) -> Tensor:
        return grouped if plan.aligned else grouped.index_select(1, tokens)

    parts = []
    for span in plan.spans:
        rows = queries(span.tokens).flatten(1, 2)
        parts.append(
            dense_attention(rows, _read(keys, span.slots), _read(values, span.slots), scale)
        )
    for tails in plan.tails:
        shape = (kv_heads, tails.mask.shape[1], -1, head_size)
        output, log_sum = fused_attention(
            queries(tails.tokens).view(shape),
            _read(keys, tails.slots).reshape(shape),
            _read(values, tails.slots).reshape(shape),
            attn_mask=tails.mask,
            scale=scale,
        )
        parts.append((output.flatten(1, 2), log_sum.flatten(1, 2)))
    return _merge(parts, plan).transpose(0, 1).reshape(query.shape).to(query.dtype)


def _by_slot(name: str, cache: Tensor) -> Tensor:
    """View the cache as [kv_heads, slots, head_size]."""
    pages, kv_heads, page_size, head_size = cache.shape
    try:
        return cache.transpose(0, 1).view(kv_heads, pages * page_size, head_size)
    except RuntimeError:
        raise ValueError(
            f"{name} must keep one stride from token to token across pages, as vLLM's LHBNC and "
            f"LBNHC layouts do; got strides {cache.stride()}"
        ) from None


def _read(cache: Tensor, slots: slice | Tensor) -> Tensor:
    # `index_select` is the faster gather, but first copies the whole of a strided pool.
    if isinstance(slots, Tensor) and cache.is_contiguous():
        return cache.index_select(1, slots)
    return cache[:, slots]


def _merge(parts: list[tuple[Tensor, Tensor]], plan: Plan) -> Tensor:
    """Weigh each query's parts by their softmax mass: [kv_heads, tokens, group_size, head_size]."""
    kv_heads, _, head_size = parts[0][0].shape
    group_size = plan.group_size
    if plan.aligned:
        shares = torch.stack([part[1] for part in parts]).softmax(0)
        merged = (torch.stack([part[0] for part in parts]) * shares[..., None]).sum(0)
        return merged.view(kv_heads, -1, group_size, head_size)

    outputs = torch.cat([part[0] for part in parts], 1).view(kv_heads, -1, group_size, head_size)
    log_sums = torch.cat([part[1] for part in parts], 1).view(kv_heads, -1, group_size)
    readers = plan.readers[:, None].expand_as(log_sums)

    top = log_sums.new_full((kv_heads, plan.tokens, group_size), -torch.inf)
    top.scatter_reduce_(1, readers, log_sums, "amax")
    weights = (log_sums - top.gather(1, readers)).exp_()
    weights /= torch.zeros_like(top).scatter_add_(1, readers, weights).gather(1, readers)

    weighted = outputs * weights[..., None]
    merged = weighted.new_zeros((kv_heads, plan.tokens, group_size, head_size))
    return merged.scatter_add_(1, readers[..., None].expand_as(weighted), weighted)
