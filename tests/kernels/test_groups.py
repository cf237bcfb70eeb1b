import torch

from farspan_kernels.shared_decode.groups import Groups, find_groups, max_memberships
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


def test_a_tree_too_deep_keeps_its_long_runs():
    stairs = [{f"step {step}": 1 for step in range(depth)} for depth in range(1, 61)]
    requests = [(runs, 1) for runs in stairs] + [({**stairs[-1], "book": 90}, 1)] * 2
    groups = find_groups(*page_table(requests, 16), 16)
    assert 0 < groups.members.sum() <= max_memberships(len(requests))
    assert groups.shared_pages[-2:].tolist() == [150, 150]


def test_paths_that_part_and_meet_again_share_only_their_start():
    table = torch.tensor([[4, 5, 6, 7], [4, 9, 6, 7]])
    assert listed(find_groups(table, torch.tensor([64, 64]), 16)) == {((0, 1), 0, 1)}
