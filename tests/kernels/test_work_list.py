"""The GPU's planning kernels, under the interpreter."""

import random

import pytest
import torch

from farspan_kernels.launch import Gpu
from farspan_kernels.shared_decode import triton_planning
from farspan_kernels.shared_decode.triton_planning import plan_step
from farspan_kernels.shared_decode.work_list import LEVELS, WorkList
from isolated import isolated
from paged_batches import page_table


def planned(table, lengths, queries=None, *, page_size, max_queries=1, group_size=4, partials=None):
    triton_planning.gpu_of = lambda _: Gpu(132, 227 << 10)
    sizes = {"page_size": page_size, "group_size": group_size, "max_queries": max_queries}
    work = WorkList(len(table) + 1, **sizes, kv_heads=8, device=torch.device("cpu"))
    work.max_partials = partials or work.max_partials
    work.counts.fill_(77)  # left by an earlier step
    plan_step(work, table, lengths, torch.tensor([0, *(queries or [1] * len(table))]).cumsum(0))
    return work


def items(work):
    """Each as its start, its stop, its requests and its place among their partials."""
    listed = work.items[: work.counts[0]].tolist()
    return [(a, b, work.members[first:][:n].tolist(), place) for a, b, first, n, place in listed]


def taken(work, lengths):
    return (work.stock_lengths[: len(lengths)] != lengths).nonzero().flatten().tolist()


def tangled(seed):
    """Few page ids, so that rows share, part, meet again and repeat pages."""
    rng = random.Random(seed)
    width, page_size = rng.randint(2, 12), rng.choice([100, 300])
    rows = [[int(rng.random() < 0.06) for _ in range(width)] for _ in range(rng.randint(2, 9))]
    lengths = [
        rng.choice([0, *[rng.randint(page_size * width // 2, page_size * width)] * 7]) for _ in rows
    ]
    queries = [rng.choice([0, 1, 1, 1, 2, 3, 4]) for _ in rows]
    table, lengths = torch.tensor(rows), torch.tensor(lengths)
    options = {"group_size": rng.choice([1, 5, 32]), "partials": rng.choice([None, 25])}
    work = planned(table, lengths, queries, page_size=page_size, max_queries=3, **options)

    reads = torch.zeros(len(table), width * page_size, dtype=torch.int64)
    places = [[] for _ in rows]
    for start, stop, requests, place in items(work):
        pages = torch.arange(start, stop) // page_size
        assert 0 < len(requests) <= work.tile_requests
        for request in requests:
            assert table[request, pages].equal(table[requests[0], pages])
            assert start <= lengths[request] - queries[request]  # every query sees a key
            reads[request, start:stop] += 1
            places[request].append(int(work.request_partials[request, 0]) + place)

    left = work.stock_lengths[: len(rows)]
    assert ((left == 0) | (left == lengths)).all()
    assert reads.equal((torch.arange(reads.shape[1]) < (lengths - left)[:, None]).long())
    for own, bounds in zip(places, work.request_partials.tolist(), strict=False):
        assert sorted(own) == list(range(*bounds))
    every = [place for own in places for place in own]
    assert len(set(every)) == len(every) and max(every, default=0) < work.max_partials
    assert all(0 < queries[request] <= 3 for request in taken(work, lengths))
    return int(work.taken)


def summary(requests, page_size):
    table, lengths = page_table(requests, page_size)
    work = planned(table, lengths, page_size=page_size)
    return taken(work, lengths), [(stop - start, len(who)) for start, stop, who, _ in items(work)]


@pytest.fixture(scope="module")
def interpreter():
    with isolated(TRITON_INTERPRET="1") as run:
        yield run


def test_items_cover_each_taken_requests_own_keys_exactly_once(interpreter):
    assert sum(interpreter(tangled, seed) for seed in range(40)) > 40


def test_a_long_prefix_is_read_once_in_one_round_of_equal_programs(interpreter):
    who, reads = interpreter(summary, [({}, 70_000), *[({"book": 2048}, 9)] * 8], 64)
    assert who == list(range(1, 9))
    assert sorted(reads) == [(9, 1)] * 8 + [(4096, 8)] * 32


def test_requests_that_share_little_are_left_to_stock_attention(interpreter):
    short, small_share = [({"a": 7}, 3)] * 2, [({"b": 16}, 1025), ({"b": 16}, 3)]
    assert interpreter(summary, [*short, *small_share, ({}, 900)], 64) == ([], [])
    assert interpreter(summary, [({"b": 16}, 1024), ({"b": 16}, 3)], 64)[0] == [0, 1]


def test_a_short_run_joins_the_segment_after_it(interpreter):
    requests = [({"system": 1, name: 8}, 3) for name in "abab"]
    assert sum(tokens for tokens, _ in interpreter(summary, requests, 64)[1]) == 2 * 576 + 4 * 3


def test_what_is_shared_past_the_last_level_is_read_apart(interpreter):
    stairs = [{f"step {step}": 8 for step in range(depth)} for depth in range(2, LEVELS + 3)]
    _, reads = interpreter(summary, [(runs, 1) for runs in [*stairs, stairs[-1]]], 64)
    assert sum(tokens for tokens, _ in reads) == (LEVELS + 3) * 512 + LEVELS + 2


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"query_starts": torch.arange(2)}, r"query_starts must be \[3\], got \[2\]"),
        ({"lengths": torch.arange(4)[::2]}, "lengths must have dense rows"),
        ({"block_table": torch.ones(3, 2).int(), "lengths": torch.arange(3)}, "1 to 2 rows, got 3"),
    ],
)
def test_a_wrong_table_is_named(change, words):
    work = WorkList(2, page_size=16, kv_heads=1, group_size=1, device=torch.device("cpu"))
    given = {"block_table": torch.ones(2, 2).int(), "lengths": torch.arange(2)}
    with pytest.raises(ValueError, match=words):
        plan_step(work, **given | {"query_starts": torch.arange(3)} | change)
