"""Sparse prefill on the CPU."""

import math

import torch
from torch import Tensor

from farspan_kernels.checks import check_output
from farspan_kernels.sparse_prefill import chunks
from farspan_kernels.sparse_prefill.chunks import BLOCK, NEAR_BLOCKS, Chunk, Selection
from farspan_kernels.torch_dense import DTYPES, dense_attention, fused_attention


def select(
    query: Tensor, keys: Tensor, values: Tensor, chunk: Chunk, scale: float, threshold: float
) -> Selection:
    """`query` is [chunk.queries, heads, head_size]. The cache already holds the chunk's tokens."""
    chunk.check(query, keys, values, DTYPES)
    chunks.check_threshold(threshold)
    heads, blocks = query.shape[1], max(chunk.tiles[-1], 1)
    means = torch.stack([_by_block(cache, chunk)[:, :blocks].mean(2) for cache in (keys, values)])
    mean_keys = means[0].repeat_interleave(heads // keys.shape[1], dim=0).float()

    dropped = torch.zeros(heads, len(chunk.tiles), blocks, dtype=torch.bool)
    for index, (tile, rows) in enumerate(_tiles(chunk)):
        far = tile - NEAR_BLOCKS
        if tile * BLOCK >= chunks.DENSE_TOKENS and far > 1:
            scores = query[rows].transpose(0, 1).float() @ mean_keys[:, :tile].mT * scale
            shares = (scores - scores.amax(-1, keepdim=True)).amax(1).exp()
            dropped[:, index, 1:far] = shares[:, 1:far] < threshold
    kept = dropped.to(torch.int8).argsort(dim=-1, stable=True)
    return Selection(means, dropped, kept, torch.tensor(chunk.tiles) - dropped.sum(-1))


def attend(
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    chunk: Chunk,
    scale: float,
    selection: Selection,
    *,
    output: Tensor,
) -> None:
    """Attend `query` into `output`, of the same shape and dtype."""
    chunk.check(query, keys, values, DTYPES)
    check_output(output, query)
    group_size = query.shape[1] // keys.shape[1]
    cache = _by_block(keys, chunk), _by_block(values, chunk)
    for index, (tile, rows) in enumerate(_tiles(chunk)):
        queries = query[rows].transpose(0, 1).contiguous()
        # One masked call for the stand-ins and the tile's own block, so that no row is empty.
        own = torch.arange(rows.start, rows.stop)[:, None] + chunk.start - tile * BLOCK
        causal = torch.where(torch.arange(BLOCK) > own, -torch.inf, 0.0)
        copies = torch.where(selection.dropped[:, index, None, :tile], math.log(BLOCK), -torch.inf)
        mask = torch.cat((copies.expand(-1, len(own), -1), causal.expand(len(queries), -1, -1)), -1)
        key, value = (
            torch.cat((mean[:, :tile], tokens[:, tile]), 1).repeat_interleave(group_size, dim=0)
            for mean, tokens in zip(selection.means, cache, strict=True)
        )
        near, near_sum = fused_attention(
            queries[None], key[None], value[None], attn_mask=mask[None], scale=scale
        )
        merged = near[0].float()
        for head, count in enumerate(selection.counts[:, index].tolist() if tile else ()):
            kept = selection.kept[head, index, :count]
            key, value = (
                tokens[head // group_size].index_select(0, kept).flatten(0, 1) for tokens in cache
            )
            far, far_sum = dense_attention(queries[head, None], key[None], value[None], scale)
            merged[head].lerp_(far[0].float(), (far_sum[0] - near_sum[0, head]).sigmoid()[:, None])
        output[rows] = merged.transpose(0, 1)


def _tiles(chunk: Chunk) -> list[tuple[int, slice]]:
    """Each tile's block, and its rows of the query."""
    edges = [0, *(tile * BLOCK - chunk.start for tile in chunk.tiles[1:]), chunk.queries]
    return list(zip(chunk.tiles, map(slice, edges, edges[1:]), strict=True))


def _by_block(cache: Tensor, chunk: Chunk) -> Tensor:
    """A request's tokens as [kv_heads, blocks, BLOCK, head_size], ending in zeros."""
    _, kv_heads, page_size, head_size = cache.shape
    blocks = chunk.tiles.stop
    used = chunk.pages[: -(-chunk.length // page_size)].long()
    spare = used[:1].expand(max(-(-blocks * BLOCK // page_size) - len(used), 0))
    tokens = cache.transpose(0, 1)[:, torch.cat((used, spare))].flatten(1, 2)[:, : blocks * BLOCK]
    tokens[:, chunk.length :] = 0
    return tokens.view(kv_heads, blocks, BLOCK, head_size)
