# Triton's parameters are pointers and constants that Python's types cannot describe.
# mypy: disable-error-code="no-untyped-def, untyped-decorator"
"""Fill a `WorkList` on the GPU, in two launches a step."""

import triton
import triton.language as tl
from torch import Tensor

from farspan_kernels.checks import check_pages
from farspan_kernels.launch import gpu_of
from farspan_kernels.shared_decode import work_list
from farspan_kernels.shared_decode.work_list import WorkList

NEVER = tl.constexpr(2**30)


def plan_step(
    work: WorkList,
    block_table: Tensor,
    lengths: Tensor,
    query_starts: Tensor,
    floors: Tensor | None = None,
) -> None:
    """Request r has `lengths[r]` tokens, the last being queries `query_starts[r : r + 2]`.

    One with no query or no length is padding. A graph that replays the step keeps reading
    these three tensors, so they must be refilled in place too. `floors` is a `floor_table`, to
    replace the default.
    """
    check_pages(block_table, lengths, work.page_size)
    requests = len(block_table)
    if not 0 < requests <= work.max_requests:
        raise ValueError(f"block_table must have 1 to {work.max_requests} rows, got {requests}")
    if query_starts.shape != (requests + 1,):
        raise ValueError(f"query_starts must be [{requests + 1}], got {list(query_starts.shape)}")
    given = {"block_table": block_table, "lengths": lengths, "query_starts": query_starts}
    for name, tensor in given.items():
        if tensor.stride(-1) != 1:
            raise ValueError(f"{name} must have dense rows, got strides {tensor.stride()}")
    work.block_table, work.lengths, work.query_starts = block_table, lengths, query_starts

    match_prefixes[requests,](
        block_table,
        lengths,
        query_starts,
        work.common_pages,
        work.new_tokens,
        work.counts,
        work.floors if floors is None else floors,
        block_table.stride(0),
        PAGE_SIZE=work.page_size,
        MAX_REQUESTS=work.max_requests,
        MAX_QUERIES=work.max_queries,
        FLOORS=work_list.FLOORS,
        TILE_OTHERS=32,
        TILE_PAGES=256,
        num_warps=8,
    )
    cut_segments[requests,](
        lengths,
        query_starts,
        work.common_pages,
        work.new_tokens,
        work.counts,
        work.items,
        work.members,
        work.request_partials,
        work.stock_lengths,
        work.taken,
        # Two programs fit on a multiprocessor, and one round of them should do all the work.
        PROGRAMS=max(2 * gpu_of(lengths.device).multiprocessors // work.kv_heads, 1),
        PAGE_SIZE=work.page_size,
        MAX_REQUESTS=work.max_requests,
        MAX_PARTIALS=work.max_partials,
        MIN_STRETCH=work_list.MIN_STRETCH_TOKENS,
        LEVELS=work_list.LEVELS,
        FIELDS=work_list.ITEM_FIELDS,
        TILE_REQUESTS=work.tile_requests,
        EVERYONE=triton.next_power_of_2(work.max_requests),
    )


@triton.jit
def _past(lengths, query_starts, request, live, PAGE_SIZE: tl.constexpr, MAX_QUERIES: tl.constexpr):
    """A request's length, and its whole pages before the first query: 0 if it is no decode."""
    length = tl.load(lengths + request, live, other=0).to(tl.int32)
    first = tl.load(query_starts + request, live, other=0)
    queries = (tl.load(query_starts + request + 1, live, other=0) - first).to(tl.int32)
    decodes = (queries > 0) & (queries <= MAX_QUERIES) & (queries <= length)
    return length, tl.where(decodes, (length - queries) // PAGE_SIZE, 0)


@triton.jit
def match_prefixes(
    block_table,
    lengths,
    query_starts,
    common_pages,
    new_tokens,
    counts,
    floors,  # [FLOORS, 2]
    table_stride,
    PAGE_SIZE: tl.constexpr,
    MAX_REQUESTS: tl.constexpr,
    MAX_QUERIES: tl.constexpr,
    FLOORS: tl.constexpr,
    TILE_OTHERS: tl.constexpr,
    TILE_PAGES: tl.constexpr,
):
    """Grid: (requests,). Each compares its row with every other, as far as they agree."""
    me, requests = tl.program_id(0), tl.num_programs(0)
    length, own_pages = _past(lengths, query_starts, me, me < requests, PAGE_SIZE, MAX_QUERIES)
    own_row = block_table + me.to(tl.int64) * table_stride
    floor = floors + 2 * tl.arange(0, FLOORS)
    min_requests, min_shared = tl.load(floor), tl.load(floor + 1)
    group, known = tl.full([FLOORS], 1, tl.int32), 0
    for first in range(0, requests, TILE_OTHERS):
        other = first + tl.arange(0, TILE_OTHERS)
        live = (other < requests) & (other != me)
        other_length, common = _past(lengths, query_starts, other, live, PAGE_SIZE, MAX_QUERIES)
        rows = block_table + other.to(tl.int64) * table_stride
        alike = tl.load(rows, live, other=-1) == tl.load(own_row)
        common = tl.where(alike, tl.minimum(common, own_pages), 0)
        done = 0
        while done < tl.max(common):
            column = done + tl.arange(0, TILE_PAGES)[None, :]
            ours = tl.load(own_row + column, column < own_pages, other=-1)
            theirs = tl.load(rows[:, None] + column, column < common[:, None], other=-1)
            common = tl.minimum(common, tl.min(tl.where(theirs == ours, NEVER, column), 1))
            done += TILE_PAGES
        tl.store(common_pages + me * MAX_REQUESTS + other, common, other < requests)

        shared = common * PAGE_SIZE
        mostly = 2 * shared >= tl.maximum(length, other_length)
        partners = mostly[None, :] & (shared[None, :] >= min_shared[:, None])
        group += tl.sum(partners.to(tl.int32), 1)
        known = tl.maximum(known, tl.max(tl.where(other < me, shared, 0)))
    tl.store(new_tokens + me, tl.where(tl.max(group - min_requests) >= 0, length - known, 0))
    tl.store(counts + tl.arange(0, 4), 0, me == 0)


@triton.jit
def cut_segments(
    lengths,
    query_starts,
    common_pages,
    new_tokens,
    counts,
    items,
    members,
    request_partials,
    stock_lengths,
    taken_so_far,
    PROGRAMS: tl.constexpr,
    PAGE_SIZE: tl.constexpr,
    MAX_REQUESTS: tl.constexpr,
    MAX_PARTIALS: tl.constexpr,
    MIN_STRETCH: tl.constexpr,
    LEVELS: tl.constexpr,
    FIELDS: tl.constexpr,
    TILE_REQUESTS: tl.constexpr,
    EVERYONE: tl.constexpr,
):
    """Grid: (requests,). Each walks its own path, and lists the segments that it is first in.

    A segment's members have walked the same path up to it, so they agree on its bounds and on the
    place of its partials. The order of the items may vary, but not the result.
    """
    me, other = tl.program_id(0), tl.arange(0, EVERYONE)
    new = tl.load(new_tokens + other, other < tl.num_programs(0), other=0)
    rank = tl.cumsum((new > 0).to(tl.int32)) - 1
    taken = (new > 0) & (rank < MAX_PARTIALS // (LEVELS + 2))
    own_rank = tl.max(tl.where(taken & (other == me), rank, -1))
    length = tl.load(lengths + me).to(tl.int32)
    first_partial, partials = 0, 0
    if own_rank >= 0:
        tl.atomic_add(taken_so_far, 1)
        tl.atomic_add(counts + 2, length)
        room = MAX_PARTIALS // tl.sum(taken.to(tl.int32))
        first_partial = own_rank * room
        every_length = tl.load(lengths + other, taken, other=0).to(tl.int32)
        reads = tl.maximum(
            tl.sum(new // PROGRAMS), tl.sum(every_length // (PROGRAMS * TILE_REQUESTS))
        )
        stretch = tl.maximum(reads, tl.cdiv(tl.max(every_length), room - LEVELS - 1))
        stretch = tl.cdiv(stretch, MIN_STRETCH) * MIN_STRETCH

        shared = tl.load(common_pages + me * MAX_REQUESTS + other, taken, other=0) * PAGE_SIZE
        drafts = (tl.load(query_starts + me + 1) - tl.load(query_starts + me)).to(tl.int32) - 1
        start, level = 0, 0
        while start < length:
            ahead = (shared >= start + MIN_STRETCH) & (level < LEVELS)
            stop = tl.min(tl.where(ahead, shared, length))
            # No cut falls among the drafts, so that each query sees its item's first key.
            cuts = tl.cdiv(tl.minimum(stop, length - drafts) - start, stretch)
            member = (ahead | (other == me)).to(tl.int32)
            if tl.sum(tl.where(other < me, member, 0)) == 0:
                size = tl.sum(member)
                first_member = tl.atomic_add(counts + 1, size)
                tl.store(members + first_member + tl.cumsum(member) - 1, other, member > 0)
                # Items on the same keys are neighbours, so that they share the L2 cache.
                tiles = tl.cdiv(size, TILE_REQUESTS)
                first_item = tl.atomic_add(counts, cuts * tiles)
                for listed in range(0, cuts * tiles, 128):
                    index = listed + tl.arange(0, 128)
                    cut, skipped = index // tiles, index % tiles * TILE_REQUESTS
                    item, live = items + (first_item + index) * FIELDS, cut < cuts
                    begin = start + cut * stretch
                    tl.store(item, begin, live)
                    tl.store(item + 1, tl.where(cut == cuts - 1, stop, begin + stretch), live)
                    tl.store(item + 2, first_member + skipped, live)
                    tl.store(item + 3, tl.minimum(size - skipped, TILE_REQUESTS), live)
                    tl.store(item + 4, partials + cut, live)
            start = stop
            level += 1
            partials += cuts
    tl.store(stock_lengths + me, tl.where(own_rank >= 0, 0, length))
    tl.store(request_partials + 2 * me, first_partial)
    tl.store(request_partials + 2 * me + 1, first_partial + partials)
