"""Shared-prefix decode on an fp8 query and cache, with FlashAttention's scales."""

import re
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from farspan_kernels.launch import FP8
from farspan_kernels.shared_decode import triton_attention
from farspan_kernels.shared_decode.triton_attention import decode_attention, launches_to_time
from farspan_kernels.shared_decode.triton_planning import plan_step
from farspan_kernels.shared_decode.work_list import WorkList, workspace_size
from isolated import isolated
from paged_batches import make_batch
from triton_targets import GPUS, compiling, needs_gpu

REQUESTS = [({"a": 33}, 5), ({"a": 33}, 70), ({"a": 33}, 2)]
SCALES = {"per tensor": (0.5, 0.03, 0.02), "per head": ([0.5, 0.1], [0.03, 2.0], 0.02)}


def quantised(scales, device="cpu", plan=plan_step, **shape):
    """The arguments of `decode_attention`, and the batch that they stand for."""
    batch = make_batch(REQUESTS, query_lengths=[2, 1, 2], device=device, **shape)
    descales = tuple(torch.tensor(scale, device=device) for scale in scales)
    query_scale, key_scale, value_scale = (d.expand(2)[:, None, None] for d in descales)
    _, heads, head_size = batch.query.shape
    query_scale = query_scale.repeat_interleave(heads // 2, dim=0)[:, 0]
    cache_scale = torch.cat([key_scale, value_scale], dim=2).repeat_interleave(head_size, dim=2)
    query, cache = (batch.query / query_scale).to(FP8), (batch.cache / cache_scale).to(FP8)
    sizes = {"page_size": cache.shape[2], "kv_heads": 2, "group_size": heads // 2}
    work = WorkList(4, **sizes, max_queries=2, device=query.device)
    plan(work, batch.block_table, batch.lengths, batch.query_starts)
    keys, values = cache.chunk(2, dim=-1)
    arguments = {
        "query": query,
        "keys": keys,
        "values": values,
        "work": work,
        "scale": batch.scale,
        "output": torch.full_like(batch.query, torch.nan, dtype=torch.float16),
        "workspace": torch.full((workspace_size(heads, head_size),), torch.nan, device=device),
        "descales": descales,
    }
    true = replace(batch, query=query.float() * query_scale, cache=cache.float() * cache_scale)
    return arguments, true


def check(scales, device="cpu") -> None:
    arguments, batch = quantised(scales, device)
    for launch in launches_to_time(GPUS[90], 64, 64)[:3]:  # each size of tile
        arguments["output"].fill_(torch.nan)
        decode_attention(**arguments, launch=launch)
        assert_close(arguments["output"].float(), batch.expected(), atol=4e-3, rtol=0)


def test_the_interpreted_kernel_equals_the_reference():
    with isolated(TRITON_INTERPRET="1") as run:
        for scales in SCALES.values():
            run(check, scales)


@pytest.mark.parametrize("head_size", [64, 128, 256])
def test_it_compiles_for_hopper_and_sums_no_product_in_fp8(head_size):
    arguments, _ = quantised(
        SCALES["per tensor"], plan=lambda *_: None, head_size=head_size, page_size=64
    )
    with compiling(90, triton_attention) as kernels:
        decode_attention(**arguments | {"output": arguments["output"].bfloat16()})

    attend = kernels["attend_items"]
    products = set(re.findall(r"wgmma\.mma_async\S*k\d+\.(\S+)", attend.compiled.asm["ptx"]))
    assert products == {"f32.f16.f16"}
    assert re.search(r"async_copy_global_to_local.*f8", attend.compiled.asm["ttgir"])
    assert attend.usage["shared"] <= GPUS[90].shared_bytes
    assert attend.usage["spilled"] <= (512 if head_size == 256 else 64)


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"descales": None}, ValueError, "descales must be given"),
        ({"descales": (torch.ones(3),) * 3}, ValueError, r"dense \[2\], got \[3\]"),
        ({"output": torch.empty(5, 6, 64)}, TypeError, "output must be .* got torch.float32"),
    ],
)
def test_a_wrong_tensor_is_named(change, error, words):
    arguments, _ = quantised(SCALES["per tensor"], plan=lambda *_: None)
    with pytest.raises(error, match=words):
        decode_attention(**arguments | change)


@needs_gpu
@pytest.mark.parametrize("scales", SCALES)
def test_the_kernel_equals_the_reference_on_a_gpu(scales):
    if torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("this GPU has no fp8")
    check(SCALES[scales], "cuda")
