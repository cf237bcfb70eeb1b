"""vLLM 0.36's KV allocator, as arithmetic. A property test holds it to vLLM's own planner.

Layers that need the same blocks form groups of equal size. All groups draw on one pool, whose
block is as large as the widest group's pages together.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from farspan.planning.quantities import MAX_TOKENS, ceil_div

Kind = Literal["full", "window", "chunk", "state"]


@dataclass(frozen=True)
class Cache:
    """One layer's cache on one GPU. `span` is its window, its chunk or its count of states."""

    layer: int
    kind: Kind
    span: int
    block_tokens: int
    page_bytes: int


Group = Sequence[Cache]


def group_caches(caches: Sequence[Cache]) -> list[Group]:
    if len(_buckets(caches)) == 1:
        return [caches]
    page = max(cache.page_bytes for cache in caches)
    buckets = _buckets([_with_page(cache, page) for cache in caches])
    fewest, most = min(map(len, buckets)), max(map(len, buckets))
    size = most if most < 1.5 * fewest else fewest
    counts = [ceil_div(len(bucket), size) for bucket in buckets]
    return [bucket[i::n] for bucket, n in zip(buckets, counts, strict=True) for i in range(n)]


def _buckets(caches: Sequence[Cache]) -> list[list[Cache]]:
    buckets = defaultdict(list)
    for cache in caches:
        buckets[cache.kind, cache.span, cache.block_tokens].append(cache)
    return list(buckets.values())


def _with_page(cache: Cache, page: int) -> Cache:
    """A small page grows by holding more tokens if it can, and else by padding."""
    times, rest = divmod(page, cache.page_bytes)
    if rest or cache.kind == "state":
        times = 1
    return replace(cache, block_tokens=cache.block_tokens * times, page_bytes=page)


def block_bytes(groups: Sequence[Group], layers: Container[int]) -> int:
    """The size of one pool block on the pipeline stage that has these layers."""
    return max(sum(c.page_bytes for c in group if c.layer in layers) for group in groups)


@dataclass(frozen=True)
class Allocator:
    groups: Sequence[Group]
    in_flight_tokens: int
    dcp: int

    def group_blocks(self, group: Group, tokens: int) -> int:
        """Peak blocks for a request. A local layer also holds the tokens being prefilled."""
        cache = group[0]
        match cache.kind:
            case "full":
                return ceil_div(tokens, cache.block_tokens * self.dcp)
            case "window":
                held = min(cache.span - 1 + self.in_flight_tokens, tokens)
                return ceil_div(held, cache.block_tokens) + 1
            case "chunk":
                return ceil_div(min(cache.span + self.in_flight_tokens, tokens), cache.block_tokens)
            case "state":
                return cache.span

    def request_blocks(self, tokens: int) -> int:
        return sum(self.group_blocks(group, tokens) for group in self.groups)

    def shared_blocks(self, prefix: int) -> int:
        """Blocks that requests on one prefix share. Only full-attention layers count."""
        full = (group[0] for group in self.groups if group[0].kind == "full")
        return sum(prefix // (cache.block_tokens * self.dcp) for cache in full)

    def longest(self, blocks: int) -> int:
        """The longest request that fits in so many blocks. Zero if none does."""
        return bisect_right(range(1, MAX_TOKENS + 1), blocks, key=self.request_blocks)
