"""Sparse prefill in float64, over a whole matrix of scores: what every version must equal."""

import torch
from torch import Tensor

from farspan_kernels.sparse_prefill import chunks
from farspan_kernels.sparse_prefill.chunks import BLOCK, NEAR_BLOCKS, Chunk


def reference_attention(
    query: Tensor, keys: Tensor, values: Tensor, chunk: Chunk, scale: float, threshold: float
) -> tuple[Tensor, Tensor]:
    """The float32 output, and which blocks are dropped: [heads, tiles, blocks before the last]."""
    position = torch.arange(chunk.length, device=query.device)
    page, offset = chunk.pages[position // keys.shape[2]].long(), position % keys.shape[2]
    group_size = query.shape[1] // keys.shape[1]
    key, value = (
        cache[page, :, offset].double().repeat_interleave(group_size, dim=1)
        for cache in (keys, values)
    )
    mean_key, mean_value = (
        torch.stack([block.mean(0) for block in torch.split(tokens, BLOCK)])
        for tokens in (key, value)
    )
    own = position[chunk.start :, None]
    block = torch.arange(len(mean_key), device=query.device)
    scores = torch.einsum("qhd,khd->hqk", query.double(), key) * scale
    mean_scores = torch.einsum("qhd,bhd->hqb", query.double(), mean_key) * scale

    earlier = mean_scores.masked_fill(block >= own // BLOCK, -torch.inf)
    weak = (earlier - earlier.amax(-1, keepdim=True)).exp() < threshold
    weak &= (block > 0) & (block < own // BLOCK - NEAR_BLOCKS) & (own >= chunks.DENSE_TOKENS)
    tile = own[:, 0] // BLOCK
    by_tile = torch.stack([weak[:, tile == number].all(1) for number in chunk.tiles], dim=1)

    dropped = by_tile[:, tile - chunk.tiles.start][..., position // BLOCK]
    scores = torch.where(dropped, mean_scores[..., position // BLOCK], scores)
    weights = scores.masked_fill(position > own, -torch.inf).softmax(-1)
    output = torch.einsum("hqk,khd->qhd", weights * ~dropped, value)
    output += torch.einsum("hqk,khd->qhd", weights * dropped, mean_value[position // BLOCK])
    return output.float(), by_tile[..., :-1]
