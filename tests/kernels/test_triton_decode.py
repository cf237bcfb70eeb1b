"""Shared-prefix decode in Triton: interpreted, compiled for GPUs, and run where there is one."""

import re

import pytest
import torch
from torch.testing import assert_close

from farspan_kernels.shared_decode import triton_attention, triton_planning
from farspan_kernels.shared_decode.triton_attention import decode_attention
from farspan_kernels.shared_decode.triton_planning import plan_step
from farspan_kernels.shared_decode.work_list import WorkList, workspace_size
from isolated import isolated
from paged_batches import NESTED, Batch, Request, far_apart, make_batch
from triton_targets import GPUS, TENSOR_CORES, compiling, needs_gpu

ERRORS = {torch.float16: 4e-3, torch.bfloat16: 3e-2}
MAX_DRAFTS = 4
TAKEN = [0, 2, 3, 7, 8]
PAIR = [({"a": 33}, 5), ({"a": 33}, 2)]

CASES = {
    "nested": (NESTED, TAKEN, {"layout": "BHNC"}),
    "token-major": (NESTED, TAKEN, {"layout": "BNHC", "head_size": 128, "group_size": 1}),
    "more members than a tile": (
        NESTED,
        TAKEN,
        {"kv_heads": 1, "group_size": 23, "head_size": 256},
    ),
    "many heads": (NESTED[:4], [0, 3], {"kv_heads": 1, "group_size": 71}),
    "odd pages": ([({"a": 11}, 1), ({}, 65), ({"a": 11}, 48)], [0, 2], {"page_size": 48}),
    "long": ([({"book": 35}, 0), ({"book": 35}, 3)], [0, 1], {"page_size": 128, "kv_heads": 1}),
    "drafts across a page, beside a prefill": (
        [({"a": 40}, 2), ({"a": 40}, 30), ({"a": 40}, 257), ({"a": 40}, 1), ({"a": 40}, 9)],
        [0, 2, 3],
        {"query_lengths": [4, 20, 3, 1, 0]},
    ),
    "only padding": ([({}, 0)] * 2, [], {}),
}


def prepare(batch: Batch, plan=plan_step) -> dict:
    """The arguments of `decode_attention`, with NaN in all that it may write."""
    _, heads, head_size = batch.query.shape
    _, kv_heads, page_size, _ = batch.cache.shape
    device, queries = batch.query.device, min(max(batch.query_lengths), MAX_DRAFTS)
    sizes = {"page_size": page_size, "kv_heads": kv_heads, "group_size": heads // kv_heads}
    work = WorkList(16, **sizes, max_queries=queries, device=device)
    plan(work, batch.block_table, batch.lengths, batch.query_starts)
    keys, values = batch.keys_and_values
    return {
        "query": batch.query,
        "keys": keys,
        "values": values,
        "work": work,
        "scale": batch.scale,
        "output": torch.full_like(batch.query, torch.nan),
        "workspace": torch.full((workspace_size(heads, head_size),), torch.nan, device=device),
    }


def assert_only_taken_rows_are_written(batch: Batch, output, taken: list[int]) -> None:
    expected = batch.expected()
    for row, own in enumerate(expected.split(batch.query_lengths)):
        if row not in taken:
            own.fill_(torch.nan)
    assert_close(output.float(), expected, atol=ERRORS[output.dtype], rtol=0, equal_nan=True)


def check(requests: list[Request], taken, shape, dtype=torch.float16, device="cpu") -> None:
    batch = make_batch(requests, dtype=dtype, device=device, **shape)
    arguments = prepare(batch)
    decode_attention(**arguments)
    assert_only_taken_rows_are_written(batch, arguments["output"], taken)


def check_far_pages(device: str) -> None:
    requests = [({"a": 1}, 30), ({"a": 1}, 2)]
    batch = make_batch(requests, page_size=512, dtype=torch.float16, layout="BHNC", device=device)
    arguments = prepare(far_apart(batch))
    decode_attention(**arguments)
    assert_only_taken_rows_are_written(batch, arguments["output"], [0, 1])


@pytest.fixture(scope="module")
def interpreter():
    with isolated(TRITON_INTERPRET="1") as run:  # it multiplies bfloat16 wrongly
        yield run


@pytest.mark.parametrize("case", CASES)
def test_interpreted_kernels_equal_the_reference(interpreter, case):
    interpreter(check, *CASES[case])


def test_interpreted_offsets_have_64_bits(interpreter):
    interpreter(check_far_pages, "cpu")


@pytest.mark.parametrize("capability", GPUS)
@pytest.mark.parametrize(
    "shape",
    [
        {"head_size": 64, "dtype": torch.float16},
        {"head_size": 128, "dtype": torch.bfloat16, "page_size": 64},
        {"head_size": 256, "dtype": torch.bfloat16, "group_size": 80},
    ],
    ids=lambda shape: shape["head_size"],
)
def test_kernels_compile_to_tensor_cores_with_tiles_loaded_ahead(capability, shape):
    with compiling(capability, triton_attention, triton_planning) as kernels:
        decode_attention(**prepare(make_batch(PAIR, **shape)))

    attend = kernels["attend_items"].compiled
    assert TENSOR_CORES[capability] in attend.asm["ptx"]
    assert re.search(r"async_copy_global_to_local.*f16", attend.asm["ttgir"])
    for kernel in kernels.values():
        assert kernel.usage["shared"] <= GPUS[capability].shared_bytes
        assert capability != 90 or kernel.usage["spilled"] <= 64  # what the final stores need


@pytest.mark.parametrize(
    ("shape", "change", "error", "words"),
    [
        ({"dtype": torch.float32}, {}, TypeError, "query must be .* got torch.float32"),
        ({"head_size": 96}, {}, ValueError, "head_size must be .* got 96"),
        ({}, {"output": torch.empty(2, 6, 32)}, ValueError, r"output must be \[2, 6, 64\]"),
        ({}, {"output": torch.empty(2, 6, 64)}, TypeError, "output must be torch.float16"),
        ({}, {"values": torch.empty(37, 2, 16, 64).half()}, ValueError, "keys' strides"),
        ({}, {"workspace": torch.empty(9)}, ValueError, r"workspace must be .* got \[9\]"),
    ],
)
def test_a_wrong_tensor_is_named(shape, change, error, words):
    batch = make_batch(PAIR, **{"dtype": torch.float16, **shape})
    with pytest.raises(error, match=words):
        decode_attention(**prepare(batch, plan=lambda *_: None) | change)


@needs_gpu
@pytest.mark.parametrize("dtype", ERRORS)
@pytest.mark.parametrize("case", CASES)
def test_kernels_equal_the_reference_on_a_gpu(case, dtype):
    check(*CASES[case], dtype, "cuda")


@needs_gpu
def test_offsets_have_64_bits_on_a_gpu():
    check_far_pages("cuda")


@needs_gpu
def test_a_cuda_graph_plans_and_replays_with_other_groups():
    batch = make_batch(NESTED, dtype=torch.bfloat16, device="cuda")
    lengths, starts = batch.lengths.clone(), batch.query_starts
    batch.lengths.zero_()
    arguments = prepare(batch)
    decode_attention(**arguments)  # compile before capturing
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        plan_step(arguments["work"], batch.block_table, batch.lengths, starts)
        decode_attention(**arguments)

    batch.lengths.copy_(lengths)
    graph.replay()
    assert_only_taken_rows_are_written(batch, arguments["output"], TAKEN)
