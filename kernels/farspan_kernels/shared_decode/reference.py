"""Paged causal attention, one request at a time and in float64: what every version must equal."""

from collections.abc import Sequence

import torch
from torch import Tensor


def reference_attention(
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    block_table: Tensor,
    lengths: Tensor,
    query_lengths: Sequence[int],
    scale: float,
) -> Tensor:
    """Attend `query` [tokens, heads, head_size], and return float32 of the same shape.

    Request r has `lengths[r]` tokens in the cache, and its queries are the last
    `query_lengths[r]` of them. A request of length 0 is padding, and gets zeros.
    """
    page_size = keys.shape[2]
    group_size = query.shape[1] // keys.shape[1]
    outputs = []
    for own, pages, length in zip(
        query.split_with_sizes(query_lengths), block_table, lengths.tolist(), strict=True
    ):
        positions = torch.arange(length, device=query.device)
        page, offset = pages[positions // page_size].long(), positions % page_size
        key = keys[page, :, offset].double().repeat_interleave(group_size, dim=1)
        value = values[page, :, offset].double().repeat_interleave(group_size, dim=1)
        scores = torch.einsum("qhd,khd->hqk", own.double(), key) * scale
        newest = torch.arange(length - len(own), length, device=query.device)
        scores.masked_fill_(positions > newest[:, None], -torch.inf)
        outputs.append(torch.einsum("hqk,khd->qhd", scores.softmax(-1), value))
    return torch.cat(outputs).float()
