"""Sparse prefill in torch and in Triton, against its reference and against dense attention."""

import re

import pytest
import torch
from torch.testing import assert_close

from farspan_kernels.sparse_prefill import chunks, torch_attention, triton_attention
from farspan_kernels.sparse_prefill.chunks import BLOCK, Chunk, long_chunks
from farspan_kernels.sparse_prefill.reference import reference_attention
from isolated import isolated
from paged_batches import Batch, far_apart, make_batch
from triton_targets import GPUS, TENSOR_CORES, compiling, needs_gpu

ERRORS = {torch.float32: 1e-4, torch.float16: 6e-3, torch.bfloat16: 5e-2}
VERSIONS = {"torch": torch_attention, "triton": triton_attention}
THRESHOLD = 0.3

CASES = {
    "whole tiles": (12 * BLOCK, 2 * BLOCK, {"page_size": 64, "layout": "BHNC"}),
    "cut tiles, odd pages": (1601, 150, {"page_size": 48, "layout": "BNHC", "head_size": 128}),
    "from the first token": (1100, 1100, {"kv_heads": 1, "group_size": 1, "page_size": 256}),
    "wide heads": (1300, 9, {"head_size": 256, "kv_heads": 1, "group_size": 2}),
    "more blocks than a tile of means": (70 * BLOCK + 5, 70, {"kv_heads": 1, "group_size": 1}),
}


def clustered(length: int, queries: int, **shape) -> tuple[Batch, Chunk]:
    """Keys lean one way in each block and queries in each head, as random ones would not."""
    batch = make_batch([({}, length)], query_lengths=[queries], **shape)
    keys, generator = batch.keys_and_values[0], torch.Generator().manual_seed(1)
    (_, kv_heads, page_size, head_size), position = keys.shape, torch.arange(length)
    leaning = torch.randn(length // BLOCK + 1, kv_heads, head_size, generator=generator)
    pages = batch.block_table[0]
    keys[pages[position // page_size], :, position % page_size] += (
        0.6 * leaning[position // BLOCK]
    ).to(keys)
    batch.query.mul_(0.3).add_(torch.randn(batch.query.shape[1:], generator=generator).to(keys))
    return batch, Chunk(pages, length, queries)


def attend(version: str, batch: Batch, chunk: Chunk, threshold: float):
    given = batch.query, *batch.keys_and_values, chunk, batch.scale
    selection = VERSIONS[version].select(*given, threshold)
    output = torch.full_like(batch.query, torch.nan)
    VERSIONS[version].attend(*given, selection, output=output)
    return output.float(), selection


def check(version, case, dtype=torch.float16, device="cpu", change=lambda batch: batch) -> None:
    length, queries, shape = CASES[case]
    batch, chunk = clustered(length, queries, dtype=dtype, device=device, **shape)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunks, "DENSE_TOKENS", 6 * BLOCK)
        output, selection = attend(version, change(batch), chunk, THRESHOLD)
        given = batch.query, *batch.keys_and_values, chunk, batch.scale
        expected, dropped = reference_attention(*given, THRESHOLD)

    kept, total = selection.blocks(chunk)
    assert 0 < dropped.sum() == total - kept
    assert_close(output, expected, atol=ERRORS[dtype], rtol=0)


def check_dense(version, length, queries, threshold, dtype=torch.float16, device="cpu") -> None:
    batch, chunk = clustered(length, queries, dtype=dtype, device=device, kv_heads=1, group_size=2)
    output, selection = attend(version, batch, chunk, threshold)
    assert len(set(selection.blocks(chunk))) == 1
    assert_close(output, batch.expected(), atol=ERRORS[dtype], rtol=0)


def check_far_pages(device: str) -> None:
    check("triton", "whole tiles", device=device, change=far_apart)


DENSE = [(4500, 130, 0.0), (4096, 40, 1.0), (50, 50, 1.0)]


@pytest.fixture(scope="module")
def interpreter():
    with isolated(TRITON_INTERPRET="1") as run:
        yield run


@pytest.mark.parametrize("case", CASES)
def test_both_versions_equal_the_reference(interpreter, case):
    check("torch", case, torch.float32)
    interpreter(check, "triton", case)


@pytest.mark.parametrize("sizes", DENSE)
def test_with_every_block_kept_it_is_dense_attention(interpreter, sizes):
    check_dense("torch", *sizes, torch.float32)
    check_dense("torch", *sizes, torch.bfloat16)
    interpreter(check_dense, "triton", *sizes)


def test_interpreted_offsets_have_64_bits(interpreter):
    interpreter(check_far_pages, "cpu")


def test_one_query_of_a_tile_is_enough_to_keep_a_block():
    batch, chunk = clustered(8192, BLOCK, kv_heads=1, group_size=1)
    selection = attend("torch", batch, chunk, THRESHOLD)[1]
    block = int(selection.dropped[0, 0].nonzero()[0])
    batch.query[77, 0] = selection.means[0, 0, block]
    assert not attend("torch", batch, chunk, THRESHOLD)[1].dropped[0, 0, block]


def test_stand_ins_bring_the_result_nearer_to_dense_attention():
    batch, chunk = clustered(8192, BLOCK, kv_heads=1, group_size=4)
    batch.scale /= 3
    corrected, selection = attend("torch", batch, chunk, 1.0)
    selection.dropped.zero_()
    plain = torch.empty_like(corrected)
    given = batch.query, *batch.keys_and_values, chunk, batch.scale
    torch_attention.attend(*given, selection, output=plain)
    assert (corrected - batch.expected()).norm() < (plain - batch.expected()).norm() / 1.5


def test_short_contexts_and_short_follow_ups_are_no_chunks():
    found = long_chunks(torch.zeros(4, 9), [9000, 4096, 9000, 4097], [1, 4096, 511, 512])
    assert {row: place for row, (place, _) in found.items()} == {3: slice(4608, 5120)}


@pytest.mark.parametrize("capability", GPUS)
@pytest.mark.parametrize(
    "shape",
    [
        {"head_size": 64, "dtype": torch.float16},
        {"head_size": 128, "dtype": torch.bfloat16, "page_size": 64},
        {"head_size": 256, "dtype": torch.bfloat16},
    ],
    ids=lambda shape: shape["head_size"],
)
def test_kernels_compile_to_tensor_cores_with_tiles_loaded_ahead(capability, shape):
    with compiling(capability, triton_attention) as kernels:
        attend("triton", *clustered(300, 9, **shape), THRESHOLD)

    for name in ("select_blocks", "attend_blocks"):
        assert TENSOR_CORES[capability] in kernels[name].compiled.asm["ptx"]
    # Two for the kept blocks and two for the stand-ins.
    buffers = r"local_alloc : \(\) -> !ttg.memdesc<\w+f16"
    assert len(re.findall(buffers, kernels["attend_blocks"].compiled.asm["ttgir"])) == 4
    for kernel in kernels.values():
        assert kernel.usage["shared"] <= GPUS[capability].shared_bytes
        assert capability != 90 or not kernel.usage["spilled"]


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize(
    ("length", "queries", "threshold", "words"),
    [
        (300, 8, 0.1, r"query must be \[8, heads, head_size\], got \[9, 6, 64\]"),
        (999, 9, 0.1, "length is 999: .* its pages' 336 tokens"),
        (300, 9, 1.5, "threshold must be 0 to 1, got 1.5"),
    ],
)
def test_a_wrong_argument_is_named(version, length, queries, threshold, words):
    batch, chunk = clustered(300, 9, dtype=torch.float16)
    with pytest.raises(ValueError, match=words):
        attend(version, batch, Chunk(chunk.pages, length, queries), threshold)


@needs_gpu
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_kernels_equal_the_reference_on_a_gpu(dtype):
    for case in CASES:
        check("triton", case, dtype, "cuda")
    for sizes in DENSE:
        check_dense("triton", *sizes, dtype, "cuda")
    check_far_pages("cuda")
