"""The Triton kernels: interpreted, compiled for GPUs, and run where there is one."""

import pytest
import torch
import triton
from torch.testing import assert_close
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import create_function_from_signature

from farspan_kernels.shared_decode import triton_attention
from farspan_kernels.shared_decode.triton_attention import decode_attention
from farspan_kernels.shared_decode.work_list import WorkList, workspace_size
from isolated import isolated
from paged_batches import NESTED, Batch, Request, make_batch

MAX_REQUESTS = 16
ERRORS = {torch.float16: 4e-3, torch.bfloat16: 3e-2}
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")

CASES = {
    "nested": (NESTED, {"layout": "BHNC"}),
    "token-major": (NESTED, {"layout": "BNHC", "head_size": 128, "group_size": 1}),
    "more members than a tile": (NESTED, {"kv_heads": 1, "group_size": 23, "head_size": 256}),
    "more heads than a tile": (NESTED[:4], {"kv_heads": 1, "group_size": 71}),
    "odd pages": ([({"a": 7}, 1), ({}, 65), ({"a": 7}, 48)], {"page_size": 48, "kv_heads": 3}),
    "many partials": ([({"book": 70}, 0), ({"book": 70}, 3)], {"page_size": 64, "kv_heads": 1}),
    "only padding": ([({}, 0)] * 2, {}),
}


def prepare(batch: Batch) -> dict:
    """The arguments of `decode_attention`, with NaN in all that it is to write."""
    _, heads, head_size = batch.query.shape
    _, kv_heads, page_size, _ = batch.cache.shape
    device = batch.query.device
    work = WorkList(MAX_REQUESTS, page_size, heads // kv_heads, device)
    work.fill(batch.block_table, batch.lengths)
    keys, values = batch.keys_and_values
    size = workspace_size(MAX_REQUESTS, heads, head_size)
    return {
        "query": batch.query,
        "keys": keys,
        "values": values,
        "work": work,
        "scale": batch.scale,
        "output": torch.full_like(batch.query, torch.nan),
        "workspace": torch.full((size,), torch.nan, device=device),
    }


def check(batch: Batch) -> None:
    arguments = prepare(batch)
    decode_attention(**arguments)
    error = ERRORS[batch.query.dtype]
    assert_close(arguments["output"].float(), batch.expected(), atol=error, rtol=0)


def check_interpreted(requests: list[Request], shape: dict) -> None:
    triton_attention.PROGRAMS = 6  # fewer than the items, so that programs take several
    check(make_batch(requests, dtype=torch.float16, **shape))  # it multiplies bfloat16 wrongly


def check_far_pages(device: str) -> None:
    """Three pages, so far apart that the last lies past 2**31 elements. The gaps stay untouched."""
    batch = make_batch([({}, 30)], dtype=torch.float16, layout="BHNC", device=device)
    near = batch.cache[:3]
    batch.cache = torch.empty_strided(
        near.shape, (2**30 + 64, *near.stride()[1:]), dtype=near.dtype, device=device
    ).copy_(near)
    check(batch)


@pytest.fixture(scope="module")
def interpreter():
    with isolated(TRITON_INTERPRET="1") as run:
        yield run


@pytest.mark.parametrize("case", CASES)
def test_interpreted_kernels_equal_the_reference(interpreter, case):
    interpreter(check_interpreted, *CASES[case])


def test_interpreted_offsets_have_64_bits(interpreter):
    interpreter(check_far_pages, "cpu")


class Compiler:
    """Stands in for a kernel, and compiles what a launch would for a GPU that is not there."""

    def __init__(self, kernel, target: GPUTarget) -> None:
        self.kernel, self.target = kernel, target

    def __getitem__(self, grid):
        return self.compile

    def compile(self, *args, **kwargs) -> None:
        kernel, backend = self.kernel, make_backend(self.target)
        bind = create_function_from_signature(kernel.signature, kernel.params, backend)
        options, *source = kernel._pack_args(backend, kwargs, *bind(*args, **kwargs))
        self.compiled = triton.compile(ASTSource(kernel, *source), self.target, vars(options))


@pytest.mark.parametrize(("capability", "instruction"), [(80, "mma.sync"), (90, "wgmma")])
@pytest.mark.parametrize(
    ("head_size", "dtype"), [(64, torch.float16), (128, torch.bfloat16), (256, torch.bfloat16)]
)
def test_kernels_compile_to_tensor_cores(
    monkeypatch, tmp_path, capability, instruction, head_size, dtype
):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    target = GPUTarget("cuda", capability, 32)
    attend = Compiler(triton_attention.attend_items, target)
    merge = Compiler(triton_attention.merge_partials, target)
    monkeypatch.setattr(triton_attention, "attend_items", attend)
    monkeypatch.setattr(triton_attention, "merge_partials", merge)

    decode_attention(**prepare(make_batch([({}, 5)], head_size=head_size, dtype=dtype)))

    assert instruction in attend.compiled.asm["ptx"]
    assert attend.compiled.asm["cubin"] and merge.compiled.asm["cubin"]
    # sm_86 and sm_89 run the sm_80 code path with 99 KiB of shared memory; sm_90 has 227 KiB.
    assert attend.compiled.metadata.shared <= (99 if capability == 80 else 227) * 1024


@pytest.mark.parametrize(
    ("shape", "change", "error", "words"),
    [
        ({"dtype": torch.float32}, {}, TypeError, "query must be .* got torch.float32"),
        ({"head_size": 96}, {}, ValueError, "head_size must be .* got 96"),
        ({}, {"output": torch.empty(1, 6, 32)}, ValueError, r"output must be \[1, 6, 64\]"),
        ({}, {"output": torch.empty(1, 6, 64)}, TypeError, "output must be torch.float16"),
        ({}, {"workspace": torch.empty(9)}, ValueError, r"workspace must be .* got \[9\]"),
    ],
)
def test_a_wrong_tensor_is_named(shape, change, error, words):
    batch = make_batch([({}, 5)], **{"dtype": torch.float16, **shape})
    with pytest.raises(error, match=words):
        decode_attention(**prepare(batch) | change)


@needs_gpu
@pytest.mark.parametrize("dtype", ERRORS)
@pytest.mark.parametrize("case", CASES)
def test_kernels_equal_the_reference_on_a_gpu(case, dtype):
    requests, shape = CASES[case]
    check(make_batch(requests, dtype=dtype, device="cuda", **shape))


@needs_gpu
def test_offsets_have_64_bits_on_a_gpu():
    check_far_pages("cuda")


@needs_gpu
def test_a_cuda_graph_replays_with_other_groups():
    batch = make_batch(NESTED, dtype=torch.bfloat16, device="cuda")
    arguments = prepare(batch)
    arguments["work"].fill(batch.block_table, torch.zeros_like(batch.lengths))
    decode_attention(**arguments)  # compile before capturing
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        decode_attention(**arguments)

    arguments["work"].fill(batch.block_table, batch.lengths)
    graph.replay()
    assert_close(arguments["output"].float(), batch.expected(), atol=3e-2, rtol=0)
