"""One layer's inputs, in Llama-8B's shape and vLLM's default layout."""

from dataclasses import dataclass

import torch
from torch import Tensor

from farspan_kernels.sparse_prefill.chunks import BLOCK

LAYERS, HEADS, KV_HEADS, HEAD_SIZE, PAGE_SIZE = 32, 32, 8, 128, 64
SCALE = HEAD_SIZE**-0.5
RUN_TOKENS = 256
"""Pages are shuffled in runs of this length, which is flash-attn's least page."""

_TOPICS = 16


@dataclass(frozen=True)
class Batch:
    query: Tensor
    """[requests * queries, HEADS, HEAD_SIZE]."""
    cache: Tensor
    """[pages, KV_HEADS, PAGE_SIZE, 2 * HEAD_SIZE]."""
    block_table: Tensor
    lengths: Tensor
    query_starts: Tensor
    length: int
    """Tokens in each request: a whole number of runs."""
    shared: int
    queries: int
    """Query tokens in each request."""

    @property
    def requests(self) -> int:
        return len(self.lengths)

    @property
    def keys_and_values(self) -> tuple[Tensor, ...]:
        return self.cache.chunk(2, dim=-1)


def random_batch(
    requests: int, shared: int, own: int, queries: int, device: torch.device, dtype: torch.dtype
) -> Batch:
    common, each = shared // RUN_TOKENS, own // RUN_TOKENS
    runs = torch.randperm(common + requests * each)
    rows = torch.cat((runs[:common].expand(requests, -1), runs[common:].view(requests, -1)), 1)
    pages = RUN_TOKENS // PAGE_SIZE
    table = (rows[..., None] * pages + torch.arange(pages)).flatten(1)
    shape = len(runs) * pages, KV_HEADS, PAGE_SIZE, 2 * HEAD_SIZE
    order = (0, 2, 1, 3) if device.type == "cuda" else (1, 0, 2, 3)  # the CPU platform's
    return Batch(
        torch.randn(requests * queries, HEADS, HEAD_SIZE, device=device, dtype=dtype),
        torch.empty_permuted(shape, order, device=device, dtype=dtype).normal_(),
        table.to(device, torch.int32),
        torch.full((requests,), shared + own, dtype=torch.int32, device=device),
        torch.arange(requests + 1, dtype=torch.int32, device=device) * queries,
        shared + own,
        shared,
        queries,
    )


def plant_topics(batch: Batch, density: float) -> None:
    """Make the real selector keep about this share of one request's blocks, scattered.

    Random tensors have no sparsity. So each tile of each head asks for one topic, and each block
    is about a topic with the chance `density`.
    """
    device, size = batch.query.device, (6 / SCALE) ** 0.5
    about = torch.rand(batch.length // BLOCK, KV_HEADS, 1, _TOPICS, device=device) < density
    by_page = (about * size).repeat_interleave(BLOCK // PAGE_SIZE, dim=0)
    batch.cache[batch.block_table[0], ..., :_TOPICS] = by_page.to(batch.cache.dtype)
    asked = torch.randint(_TOPICS, (batch.queries // BLOCK, HEADS), device=device)
    topics = torch.nn.functional.one_hot(asked, _TOPICS) * size
    batch.query[..., :_TOPICS] = topics.repeat_interleave(BLOCK, dim=0)
