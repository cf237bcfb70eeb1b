"""The work of one decode step on a GPU, as tables that are refilled in place.

An item attends one stretch of keys for a tile of the requests that share it, and writes one
partial result for each. A request's partials lie side by side, to be merged. The tables never
change shape or address and the host never reads them, so a CUDA graph can replay the kernels.
"""

import torch
from torch import Tensor

from farspan_kernels.shared_decode.checks import check_pages
from farspan_kernels.shared_decode.groups import find_groups, max_memberships

DTYPES = (torch.bfloat16, torch.float16)
HEAD_SIZES = (64, 128, 256)

SPLIT_BUDGET = 512
"""The partials spent on cutting long stretches, so that a small batch still fills the GPU."""

MIN_STRETCH_TOKENS = 256
"""No stretch is cut finer, and no shorter prefix is worth a partial of its own."""


def max_partials(requests: int) -> int:
    """The most partials, and so items, of a step: one per request and segment, plus the cuts."""
    return requests + max_memberships(requests) + SPLIT_BUDGET


def workspace_size(max_requests: int, heads: int, head_size: int) -> int:
    """The float32 elements that hold the partials and their log-sums."""
    return max_partials(max_requests) * heads * (head_size + 1)


def tile_rows(group_size: int) -> int:
    """The rows of an item's matrix products: each request has one per query head of a KV head."""
    return max(64, 1 << (group_size - 1).bit_length())


class WorkList:
    """Serves batches of up to `max_requests`, with `group_size` query heads per KV head."""

    def __init__(
        self, max_requests: int, page_size: int, group_size: int, device: torch.device
    ) -> None:
        self.max_requests = max_requests
        self.page_size = page_size
        self.group_size = group_size
        items, tile = max_partials(max_requests), tile_rows(group_size) // group_size

        def table(*shape: int) -> Tensor:
            return torch.zeros(shape, dtype=torch.int32, device=device)

        self.item_count = table(1)
        self.item_tokens = table(items, 2)
        """The first position of each item's keys, and one past its last."""
        self.item_requests = table(items, tile)
        """Padded with -1. The first one's row of the block table leads to the keys."""
        self.item_partials = table(items, tile)
        self.request_partials = table(max_requests, 2)
        """The first partial of each request, and one past its last."""
        self.block_table = table(0, 1)

    def fill(self, block_table: Tensor, lengths: Tensor) -> None:
        """Plan one query for each request, over its `lengths` tokens. Length 0 is padding."""
        check_pages(block_table, lengths, self.page_size)
        requests = len(block_table)
        if not 0 < requests <= self.max_requests:
            raise ValueError(f"block_table must have 1 to {self.max_requests} rows, got {requests}")
        if block_table.stride(1) != 1:
            raise ValueError(
                f"block_table must have dense rows, got strides {block_table.stride()}"
            )
        self.block_table = block_table
        device = block_table.device

        # Segments: the groups, then each request's own remainder.
        min_pages = -(-MIN_STRETCH_TOKENS // self.page_size)
        groups = find_groups(block_table, lengths, self.page_size, min_pages)
        members = torch.cat((groups.members, torch.eye(requests, dtype=torch.bool, device=device)))
        start = torch.cat((groups.start, groups.shared_pages)) * self.page_size
        stop = torch.cat((groups.stop * self.page_size, lengths))
        size = members.sum(dim=1)

        reads = (size * (stop - start)).sum()
        stretch = (reads // (SPLIT_BUDGET * MIN_STRETCH_TOKENS) + 1) * MIN_STRETCH_TOKENS
        cuts = (stop - start + stretch - 1) // stretch

        partials = members * cuts[:, None]
        per_request = partials.sum(dim=0)
        request_stop = per_request.cumsum(0)
        request_start = request_stop - per_request
        first_partial = request_start + partials.cumsum(0) - partials
        self.request_partials.zero_()
        self.request_partials[:requests] = torch.stack((request_start, request_stop), dim=1)

        # Items on the same keys are neighbours, so that they run together and share the L2 cache.
        tile = self.item_requests.shape[1]
        tiles = (size + tile - 1) // tile
        item_stop = (tiles * cuts).cumsum(0)
        item = torch.arange(max_partials(requests), device=device)
        segment = torch.searchsorted(item_stop, item, right=True).clamp(max=len(members) - 1)
        within = item - (item_stop - tiles * cuts)[segment]
        cut, rank = within // tiles[segment], within % tiles[segment] * tile

        first = start[segment] + cut * stretch
        last = (first + stretch).minimum(stop[segment])
        ranks = rank[:, None] + torch.arange(tile, device=device)
        members_first = members.to(torch.int8).argsort(dim=1, descending=True, stable=True)
        request = members_first[segment[:, None], ranks.clamp(max=requests - 1)]

        self.item_count.copy_(item_stop[-1:])
        self.item_tokens[: len(item)] = torch.stack((first, last), dim=1)
        self.item_requests[: len(item)] = torch.where(ranks < size[segment, None], request, -1)
        self.item_partials[: len(item)] = first_partial[segment[:, None], request] + cut[:, None]
