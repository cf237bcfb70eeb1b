"""The work of one decode step on a GPU, as tables that are refilled in place.

A request is *taken* if at least half of it is a prefix of another's. The rest are left to stock
attention, which already reads them at the memory's full speed.

A taken request's keys fall into segments: the edges of the tree of shared prefixes, and last its
own remainder. An item attends one stretch of a segment for a tile of the requests that share it,
and writes one partial result for each. A request's partials lie side by side, to be merged. The
tables never change shape or address and the host never reads them, so a CUDA graph can replay the
kernels.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

MIN_SHARED_TOKENS = 512
"""A shorter prefix stays in the L2 cache anyway."""

FLOORS = 4
"""The most rows of a `floor_table`."""

MIN_STRETCH_TOKENS = 256
"""No stretch is cut finer, and a shorter shared run is read with the segments that follow it."""

LEVELS = 4
"""The most shared segments of a request. What it shares beyond them is read as its own."""

PARTIAL_QUERIES = 4096
"""The partial results that the workspace holds, counting each query of a request."""

MAX_TILE_ROWS = 128
ITEM_FIELDS = 5
"""Start, stop, first member, members, and the place among each member's partials."""


def workspace_size(heads: int, head_size: int) -> int:
    """The float32 elements that hold the partials and their log-sums."""
    return PARTIAL_QUERIES * heads * (head_size + 1)


def floor_table(floors: Sequence[tuple[int, int]], device: torch.device) -> Tensor:
    """A request is taken if, for one (requests, tokens), so many requests share so many tokens."""
    if not 0 < len(floors) <= FLOORS or min(requests for requests, _ in floors) < 2:
        raise ValueError(f"floors must be 1 to {FLOORS}, each of 2 requests or more, got {floors}")
    rows = [*floors, *[floors[0]] * (FLOORS - len(floors))]
    return torch.tensor(rows, dtype=torch.int32, device=device)


class WorkList:
    """Serves batches of up to `max_requests`, with `group_size` query heads to each KV head.

    A request with more than `max_queries` queries, its draft tokens included, is never taken.
    """

    def __init__(
        self,
        max_requests: int,
        *,
        page_size: int,
        kv_heads: int,
        group_size: int,
        max_queries: int = 1,
        device: torch.device,
    ) -> None:
        request_rows = max_queries * group_size
        if not 0 < request_rows <= MAX_TILE_ROWS:
            raise ValueError(
                f"max_queries * group_size must be 1 to {MAX_TILE_ROWS}, got {request_rows}"
            )
        self.max_requests, self.max_queries = max_requests, max_queries
        self.page_size, self.kv_heads, self.group_size = page_size, kv_heads, group_size
        self.tile_rows = 64 if request_rows <= 64 else MAX_TILE_ROWS
        self.tile_requests = self.tile_rows // request_rows
        self.max_partials = PARTIAL_QUERIES // max_queries

        def table(*shape: int) -> Tensor:
            return torch.zeros(shape, dtype=torch.int32, device=device)

        self.stock_lengths = table(max_requests)
        """The lengths for stock attention: 0 for each request that is taken."""
        self.common_pages = table(max_requests, max_requests)
        """The pages that each pair of requests starts with, before any query of either."""
        self.new_tokens = table(max_requests)
        """Of a request that may be taken, the tokens that no earlier one has. Else 0."""
        self.counts = table(4)
        """Of the items, the entries in `members` and the taken requests' tokens. One is spare."""
        self.floors = floor_table([(2, MIN_SHARED_TOKENS)], device)
        self.items = table(self.max_partials, ITEM_FIELDS)
        self.members = table(self.max_partials)
        """The requests of each segment. The first one's pages lead to the keys."""
        self.request_partials = table(max_requests, 2)
        """The first partial of each request, and one past its last."""
        self.taken = torch.zeros(1, dtype=torch.int64, device=device)
        """The requests taken, summed over all steps."""
        self.block_table, self.lengths, self.query_starts = table(0, 1), table(0), table(1)
