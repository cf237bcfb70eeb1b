"""Sizes a prefill chunk so that attention keeps a GPU's multiprocessors busy.

Attention cuts a chunk's queries into tiles, and a multiprocessor runs one tile at a time. One round
of tiles is a wave. A wave takes as long whether it is full or not: 144 tiles on 132 multiprocessors
take as long as 264.
"""

from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

_TOLERANCE = 1.015
"""How much longer a token may take than in the best chunk, so that steps can be short."""


class Card(NamedTuple):
    multiprocessors: int
    generation: int
    """The major part of its compute capability."""


@dataclass(frozen=True)
class Waves:
    multiprocessors: int
    lanes: int
    """Heads that are tiled apart from each other."""
    tile_tokens: float
    unit: int = 1
    """vLLM would cut a chunk down to a multiple of this."""

    @staticmethod
    def of(card: Card, heads: int, kv_heads: int, head_size: int, *, sparse: bool) -> "Waves":
        """The heads are one GPU's. A size that suits a tile also suits one of half the rows."""
        if card.generation == 9 and not sparse:  # FlashAttention 3 packs a KV head's queries
            rows = 192 if head_size <= 96 else 128
            return Waves(card.multiprocessors, kv_heads, rows * kv_heads / heads)
        return Waves(card.multiprocessors, heads, 256 if card.generation in (10, 11) else 128)

    def chunk(self, wanted: int, least: int, most: int, decodes: float) -> int:
        """The efficient size that is next below `wanted`, or else next above it.

        `most` is the size that vLLM would take. `decodes` is the decoding requests' work, in tiles
        of this chunk for each lane.
        """
        taken = ceil(decodes * self.lanes)

        def waves(tokens: int) -> int:
            tiles = ceil(tokens / self.tile_tokens) * self.lanes + taken
            return ceil(tiles / self.multiprocessors)

        def tokens(waves: int) -> int:
            tiles = (waves * self.multiprocessors - taken) // self.lanes
            return min(int(tiles * self.tile_tokens), most) // self.unit * self.unit

        sizes = (tokens(count) for count in range(1, waves(most) + 1))
        costs = {size: waves(size) / size for size in sizes if size >= least}
        bar = _TOLERANCE * min(costs.values(), default=0)
        efficient = [size for size, cost in costs.items() if cost <= bar] or [most]
        return max((size for size in efficient if size <= wanted), default=efficient[0])

    def opening(self, size: int, prompt: int, least: int, most: int) -> int:
        """Shorten a prompt's first chunk, so that its partial wave comes where it costs least."""
        surplus = (size - prompt) % self.chunk(0, least, most, decodes=0)
        return max(size - surplus, 0) // self.unit * self.unit or size
