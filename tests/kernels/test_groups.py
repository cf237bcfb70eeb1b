import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from farspan_kernels.shared_decode.groups import Groups, find_groups, max_memberships
from farspan_kernels.shared_decode.work_list import WorkList, max_partials
from paged_batches import NESTED, page_table


def listed(groups: Groups) -> set[tuple[tuple[int, ...], int, int]]:
    return {
        (tuple(members.nonzero().flatten().tolist()), int(start), int(stop))
        for members, start, stop in zip(groups.members, groups.start, groups.stop, strict=True)
        if members.any()
    }


def test_every_edge_of_a_prefix_tree_is_a_group():
    assert listed(find_groups(*page_table(NESTED, 16), 16)) == {
        ((0, 2, 3, 5, 7, 8), 0, 17),
        ((0, 3, 8), 17, 50),
        ((2, 7), 17, 38),
        ((6, 9), 0, 19),
    }


def test_a_short_common_prompt_joins_the_long_shares_below_it():
    requests = [({"system": 1, name: 40}, 3) for name in "abab"] + [({"system": 1}, 3)]
    groups = find_groups(*page_table(requests, 16), 16, min_pages=4)
    assert listed(groups) == {((0, 2), 0, 41), ((1, 3), 0, 41)}
    assert groups.shared_pages.tolist() == [41, 41, 41, 41, 0]


def test_a_partly_filled_page_is_not_shared():
    table = torch.tensor([[4, 5, 6], [4, 5, 6]])
    assert listed(find_groups(table, torch.tensor([48, 47]), 16)) == {((0, 1), 0, 2)}


def test_a_tree_too_deep_for_the_workspace_keeps_its_long_runs():
    stairs = [{f"step {step}": 1 for step in range(depth)} for depth in range(1, 61)]
    requests = [(runs, 1) for runs in stairs] + [({**stairs[-1], "book": 90}, 1)] * 2
    groups = find_groups(*page_table(requests, 16), 16)
    assert 0 < groups.members.sum() <= max_memberships(len(requests))
    assert groups.shared_pages[-2:].tolist() == [150, 150]


@st.composite
def tangled_tables(draw) -> tuple[torch.Tensor, torch.Tensor]:
    """Few page ids, so that rows share, part, meet again and repeat pages."""
    width, rows = draw(st.integers(1, 7)), draw(st.integers(1, 9))
    row = st.lists(st.integers(0, draw(st.integers(1, 3))), min_size=width, max_size=width)
    table = [draw(row) for _ in range(rows)]
    return torch.tensor(table), torch.tensor([draw(st.integers(0, 200 * width)) for _ in table])


@settings(max_examples=300, deadline=None, derandomize=True)
@given(tangled_tables(), st.sampled_from([1, 5, 32]))
def test_work_items_cover_each_requests_own_keys_exactly_once(batch, group_size):
    table, lengths = batch
    work = WorkList(9, 200, group_size, torch.device("cpu"))
    work.fill(table, lengths)

    reads = torch.zeros(len(table), table.shape[1] * 200, dtype=torch.int64)
    partials: list[list[int]] = [[] for _ in table]
    for item in range(int(work.item_count)):
        positions = torch.arange(*work.item_tokens[item].tolist())
        requests = work.item_requests[item].tolist()
        for request, partial in zip(requests, work.item_partials[item].tolist(), strict=True):
            if request >= 0:
                assert table[request, positions // 200].equal(table[requests[0], positions // 200])
                reads[request, positions] += 1
                partials[request].append(partial)

    assert reads.equal((torch.arange(reads.shape[1]) < lengths[:, None]).long())
    for own, bounds in zip(partials, work.request_partials.tolist(), strict=False):
        assert sorted(own) == list(range(*bounds))


def test_a_long_prefix_is_read_once_and_cut_within_the_workspace():
    table, lengths = page_table([({"book": 16384}, 9)] * 8 + [({}, 70_000)], 64)
    work = WorkList(9, 64, 4, torch.device("cpu"))
    work.fill(table, lengths)
    assert work.item_tokens[: int(work.item_count)].diff().sum() == 2**20 + 8 * 9 + 70_000
    assert 256 < work.request_partials.max() <= max_partials(9)


def test_planning_never_reads_a_value_on_the_host():
    # Meta tensors have shapes and no values: a sync or a data-dependent shape raises.
    table, lengths = page_table(NESTED, 16)
    WorkList(16, 16, 4, torch.device("meta")).fill(table.to("meta"), lengths.to("meta"))
