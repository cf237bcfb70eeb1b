"""Turn a step's block table into the reads that every layer then repeats.

A query's keys are split among `Span`s of whole pages, which need no mask and may serve several
requests, and one short masked `Tail` that ends at the query's own token. Slots count tokens
through the pool: `page * page_size + offset`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor

from farspan_kernels.checks import check_pages
from farspan_kernels.shared_decode.groups import find_groups

MIN_SPAN_TOKENS = 128
"""Fewer keys than this cost less to copy than to attend to in a call of their own."""

MAX_COPY_TOKENS = 8192
"""The most scattered keys that are copied at once."""

PIECE_TOKENS = 128
"""Queries of one request that share a tail."""


@dataclass(frozen=True)
class Span:
    tokens: Tensor
    """The queries that read it."""
    slots: slice | Tensor
    """A slice is read in place; scattered slots are copied."""


@dataclass(frozen=True)
class Tails:
    """A batch of tails, padded to one width with slots that their requests have written."""

    tokens: Tensor
    """[tails * queries]."""
    slots: Tensor
    """[tails * width]."""
    mask: Tensor
    """[1, tails, queries * group_size, width]: 0 or -inf."""


@dataclass(frozen=True)
class Plan:
    spans: list[Span]
    tails: list[Tails]
    readers: Tensor
    """The `tokens` of all spans and then of all tails."""
    aligned: bool
    """Every span and tail is read by all the queries, in order, so parts merge by stacking."""
    tokens: int
    page_size: int
    group_size: int
    sharers: int
    """The requests that are in some group."""


def plan_attention(
    block_table: Tensor,
    lengths: Tensor,
    query_lengths: Sequence[int],
    *,
    page_size: int,
    group_size: int,
    share: bool = True,
) -> Plan:
    """Plan a batch of decodes and prefill chunks, with `group_size` query heads per KV head.

    With `share` off every request reads its own prefix, by the same routines.
    """
    check_pages(block_table, lengths, page_size)
    _check_lengths(lengths.tolist(), query_lengths, block_table.shape[1] * page_size)
    min_pages = -(-MIN_SPAN_TOKENS // page_size)
    table = block_table[:, : int(lengths.max()) // page_size + 1].long()
    counts = torch.tensor(query_lengths)
    past = (lengths - counts).clamp(min=0) * (counts > 0)
    edges = [0, *accumulate(query_lengths)]

    spans: list[Span] = []
    shared_pages = [0] * len(table)
    if share and len(table) > 1:
        groups = find_groups(table, past, page_size, min_pages)
        shared_pages = groups.shared_pages.tolist()
        for group in groups.stop.nonzero().flatten().tolist():
            tokens = groups.members[group].repeat_interleave(counts).nonzero().flatten()
            pages = table[group, groups.start[group] : groups.stop[group]]
            spans += _spans(tokens, pages, page_size)

    # Tails of a like shape run as one batch: (queries, width class) -> (row, token, start, stop).
    batches: dict[tuple[int, int], list[tuple[int, int, int, int]]] = {}
    for row, length in enumerate(lengths.tolist()):
        for first in range(edges[row], edges[row + 1], PIECE_TOKENS) if length else ():
            last = min(first + PIECE_TOKENS, edges[row + 1])
            stop = length - (edges[row + 1] - last)
            done, visible = shared_pages[row], (stop - (last - first)) // page_size
            if visible - done >= min_pages:
                spans += _spans(torch.arange(first, last), table[row, done:visible], page_size)
                done = visible
            start = done * page_size
            shape = (last - first, (stop - start) // MIN_SPAN_TOKENS)
            batches.setdefault(shape, []).append((row, first, start, stop))

    tails = [
        _tails(table, torch.tensor(batch), queries, page_size, group_size)
        for (queries, _), batch in batches.items()
    ]
    readers = [*(span.tokens for span in spans), *(tail.tokens for tail in tails)]
    everyone = torch.arange(edges[-1])
    aligned = all(tokens.equal(everyone) for tokens in readers)
    flat = torch.cat([counts[:0], *readers])
    sharers = sum(map(bool, shared_pages))
    return Plan(spans, tails, flat, aligned, edges[-1], page_size, group_size, sharers)


def _check_lengths(lengths: list[int], query_lengths: Sequence[int], capacity: int) -> None:
    if len(query_lengths) != len(lengths):
        raise ValueError(
            f"query_lengths must have {len(lengths)} entries, got {len(query_lengths)}"
        )
    for row, (length, queries) in enumerate(zip(lengths, query_lengths, strict=True)):
        if length and not queries <= length <= capacity:
            raise ValueError(
                f"lengths[{row}] is {length}: it must cover the row's {queries} queries "
                f"and fit the block table's {capacity} tokens"
            )


def _spans(tokens: Tensor, pages: Tensor, page_size: int) -> list[Span]:
    # Unmasked attention ignores the order of keys, and vLLM reuses freed pages backwards.
    pages = pages.sort().values
    _, run_lengths = torch.unique_consecutive(pages - torch.arange(len(pages)), return_counts=True)
    in_place = run_lengths * page_size >= 2 * MIN_SPAN_TOKENS
    run_starts = pages[run_lengths.cumsum(0) - run_lengths]

    runs = zip(run_starts[in_place].tolist(), run_lengths[in_place].tolist(), strict=True)
    reads: list[slice | Tensor] = [
        slice(page * page_size, (page + count) * page_size) for page, count in runs
    ]
    scattered = pages[~in_place.repeat_interleave(run_lengths)]
    if len(scattered):
        slots = (scattered[:, None] * page_size + torch.arange(page_size)).flatten()
        reads += torch.split(slots, MAX_COPY_TOKENS)
    pieces = tokens.tensor_split(-(-len(tokens) // PIECE_TOKENS))
    return [Span(piece, read) for read in reads for piece in pieces]


def _tails(table: Tensor, batch: Tensor, queries: int, page_size: int, group_size: int) -> Tails:
    row, first, start, stop = batch.T[..., None]
    positions = start + torch.arange(int((stop - start).max()))
    written = positions.minimum(stop - 1)
    slots = table[row, written // page_size] * page_size + written % page_size
    own = (stop - queries + torch.arange(queries)).repeat_interleave(group_size, dim=1)
    mask = torch.where(positions[:, None] > own[..., None], -torch.inf, 0.0).float()
    return Tails((first + torch.arange(queries)).flatten(), slots.flatten(), mask[None])
