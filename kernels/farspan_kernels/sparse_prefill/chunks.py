"""Which queries are worth the sparse path, and the record of what they keep."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor

from farspan_kernels.checks import check_attention

BLOCK = 128
NEAR_BLOCKS = 3
"""Those just before a tile's own, which it always keeps."""

DENSE_TOKENS = 4096
"""Queries before this position keep every block."""

MIN_QUERIES = 512
"""For fewer, taking the blocks' means costs much of what skipping them saves."""

MAX_DENSITY = 0.5
"""With more than this share of blocks kept, a dense kernel is as fast."""


@dataclass(frozen=True)
class Chunk:
    """The last `queries` of a request's `length` tokens."""

    pages: Tensor
    """The request's row of the block table."""
    length: int
    queries: int

    @property
    def start(self) -> int:
        return self.length - self.queries

    @property
    def tiles(self) -> range:
        """The blocks that its queries lie in. All blocks before the last of them are whole."""
        return range(self.start // BLOCK, (self.length - 1) // BLOCK + 1)

    def check(
        self, query: Tensor, keys: Tensor, values: Tensor, dtypes: tuple[torch.dtype, ...]
    ) -> None:
        if keys.ndim != 4 or query.ndim != 3:
            raise ValueError(
                "keys must be [pages, kv_heads, page_size, head_size] and query "
                f"[tokens, heads, head_size], got {list(keys.shape)} and {list(query.shape)}"
            )
        page_size, group_size = keys.shape[2], query.shape[1] // keys.shape[1]
        sizes = {"tokens": self.queries, "page_size": page_size, "group_size": group_size}
        check_attention(query, keys, values, **sizes, dtypes=dtypes)
        if self.pages.dtype not in (torch.int32, torch.int64):
            raise TypeError(f"pages must be int32 or int64, got {self.pages.dtype}")
        if self.pages.stride() != (1,):
            raise ValueError(f"pages must be one dense row, got {list(self.pages.shape)}")
        if not 0 < self.queries <= self.length <= len(self.pages) * page_size:
            raise ValueError(
                f"length is {self.length}: it must cover the chunk's {self.queries} queries "
                f"and fit its pages' {len(self.pages) * page_size} tokens"
            )


@dataclass(frozen=True)
class Selection:
    """`blocks` counts those before the last tile's own, and is at least 1."""

    means: Tensor
    """[2, kv_heads, blocks, head_size]: of the keys, and of the values."""
    dropped: Tensor
    """[heads, tiles, blocks] bool. It has no meaning from a tile's own block on."""
    kept: Tensor
    """[heads, tiles, blocks]: each row starts with the kept blocks before the tile's, in order."""
    counts: Tensor
    """[heads, tiles]: how many those are."""

    def blocks(self, chunk: Chunk) -> tuple[int, int]:
        """Those that are kept, and those that dense attention reads. It waits for the device."""
        own = self.counts.numel()
        return int(self.counts.sum()) + own, len(self.counts) * sum(chunk.tiles) + own


def check_threshold(threshold: float) -> None:
    if not 0 <= threshold <= 1:
        raise ValueError(f"threshold must be 0 to 1, got {threshold}")


def long_chunks(
    block_table: Tensor, lengths: Sequence[int], query_lengths: Sequence[int]
) -> dict[int, tuple[slice, Chunk]]:
    """By row of the batch, the chunks that may be sparse and the place of their queries."""
    stops = accumulate(query_lengths)
    return {
        row: (slice(stop - queries, stop), Chunk(block_table[row], length, queries))
        for row, (length, queries, stop) in enumerate(
            zip(lengths, query_lengths, stops, strict=True)
        )
        if queries >= MIN_QUERIES and length > DENSE_TOKENS
    }
