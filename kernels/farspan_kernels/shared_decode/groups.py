"""Find the runs of pages that requests share, from the block table alone.

Prefixes form a tree: all requests may share a system prompt, and some of them a document after
it. Each edge of the tree is a group.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from farspan_kernels.checks import check_pages


def max_memberships(requests: int) -> int:
    """The most (group, request) pairs that `find_groups` returns. It bounds the partials."""
    return 4 * requests + 256


@dataclass(frozen=True)
class Groups:
    """A request's groups cover its pages `0 : shared_pages` exactly once.

    There is room for one group per request. Unused ones have no members and no pages.
    """

    members: Tensor
    """[groups, requests] bool."""
    start: Tensor
    """[groups]: the group's first column of the block table."""
    stop: Tensor
    """[groups]: one past its last column."""
    shared_pages: Tensor
    """[requests]."""


def find_groups(block_table: Tensor, lengths: Tensor, page_size: int, min_pages: int = 1) -> Groups:
    """Group requests by the whole pages among their first `lengths` tokens.

    A run shorter than `min_pages` is read by the groups below it instead. So are the shortest
    runs of a tree with more than `max_memberships` pairs.
    """
    check_pages(block_table, lengths, page_size)
    requests, width = block_table.shape
    rows = torch.arange(requests, device=block_table.device)
    columns = torch.arange(width, device=block_table.device)[:, None]
    whole = columns < lengths // page_size
    pages = torch.where(whole, block_table.T, -1).contiguous()

    # The leader of an entry is the first request with the same page in that column.
    ordered, order = pages.sort(dim=1, stable=True)
    leader = order.gather(1, torch.searchsorted(ordered, pages))

    # The cache may hold two copies of a page, so paths can part and meet again. A request takes
    # part only while it follows its leaders: then one page in common means all earlier ones too.
    whole[1:] &= pages[:-1].gather(1, leader[1:]) == pages[:-1]
    reach = _leading(whole)

    # The tree forks wherever a request leaves all earlier ones. Group g ends at g's fork.
    stop = _leading(whole & (leader < rows))
    last_page = pages[(stop - 1).clamp(min=0)]
    members = (last_page == last_page.diagonal()[:, None]) & (reach >= stop[:, None])
    repeats = (members & (stop == stop[:, None]) & (rows < rows[:, None])).any(dim=1)
    size = members.sum(dim=1)
    forks = ~repeats & (size > 1)

    span = (stop - _start(members, stop, forks)) * (forks & (stop > 0))
    longest_first = span.argsort(descending=True, stable=True)
    pairs = torch.empty_like(size).scatter_(0, longest_first, size[longest_first].cumsum(0))
    kept = (span >= max(min_pages, 1)) & (pairs <= max_memberships(requests))

    members &= kept[:, None]
    stop = stop * kept
    return Groups(members, _start(members, stop, kept), stop, (members * stop[:, None]).amax(0))


def _leading(flags: Tensor) -> Tensor:
    """The number of true entries before the first false one, along dimension 0."""
    index = torch.arange(len(flags), device=flags.device)[:, None]
    return torch.where(flags, len(flags), index).amin(dim=0)


def _start(members: Tensor, stop: Tensor, kept: Tensor) -> Tensor:
    """Where each group starts: at the stop of the deepest kept group above it."""
    above = members & kept[:, None] & (stop[:, None] < stop)
    return (above * stop[:, None]).amax(dim=0)
