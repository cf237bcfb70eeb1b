"""The kernels' benchmark: whole on the CPU, and its GPU side under the interpreter."""

import json
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

from farspan_bench.kernels import baselines, clock, decode, prefill
from farspan_bench.kernels.batches import random_batch
from farspan_bench.kernels.rows import Row
from farspan_kernels.shared_decode.reference import reference_attention
from isolated import isolated

WITH_ONLY_TORCH = """
import runpy, sys
sys.modules.update(dict.fromkeys(["vllm", "farspan", "rich", "matplotlib", "httpx", "pydantic"]))
runpy.run_module("farspan_bench.kernels", run_name="__main__")
"""


@pytest.mark.skipif(torch.cuda.is_available(), reason="its baselines are the CPU's")
def test_the_command_needs_only_torch_and_triton():
    flags = (
        "--json",
        "--contexts",
        "6000",
        "--requests",
        "2",
        "--chunk",
        "128",
        "--densities",
        "0.3",
    )
    rows = json.loads(subprocess.check_output([sys.executable, "-c", WITH_ONLY_TORCH, *flags]))
    assert [(row["kernel"], row["context"], row["requests"]) for row in rows] == [
        ("shared_decode", 6144, 2),
        ("shared_decode", 0, 2),
        ("sparse_prefill", 6144, 1),
    ]
    for row in rows:
        assert (row["device"], row["baseline"], row["target"]) == ("CPU", "torch SDPA", None)
        assert row["speedup"] == row["baseline_ms"] / row["ms"] and row["error"] < 1e-4
    assert 0.3 < rows[-1]["details"]["density"] < 0.45  # with the blocks that are always kept


def define_fa3():
    """The library cannot load without CUDA. This has its real signatures, and the reference."""
    library = Path(find_spec("vllm").origin).parent / "vllm_flash_attn" / "_vllm_fa3_C.abi3.so"
    for schema in re.findall(
        rb"\0((?:fwd|get_scheduler_metadata)\(.*?)(?=\0)", library.read_bytes()
    ):
        name, _, rest = schema.decode().partition("(")
        torch.library.define(f"_vllm_fa3_C::{name}", f"({rest}")
    names = [argument.name for argument in torch.ops._vllm_fa3_C.fwd.default._schema.arguments]

    def forward(*values):
        given = dict(zip(names, values, strict=True))
        assert given["is_causal"] and given["scheduler_metadata"] is not None
        cache, counts = (given[n].transpose(1, 2) for n in "kv"), given["cu_seqlens_q"].diff()
        tables = given["page_table"], given["seqused_k"], counts.tolist()
        output = reference_attention(given["q"], *cache, *tables, given["softmax_scale"])
        return [output.half() if given["out"] is None else given["out"].copy_(output)]

    torch.library.impl("_vllm_fa3_C::fwd", "cpu", forward)
    torch.library.impl("_vllm_fa3_C::get_scheduler_metadata", "cpu", lambda *_: torch.zeros(1))


def rows_beside_fa3() -> list[Row]:
    def batch(*sizes):
        return random_batch(*sizes, torch.device("cpu"), torch.float16)

    define_fa3()
    baselines.available = lambda *_: {baselines.FA3: baselines.fa3}
    clock.timeit.repeat = lambda *_, **__: [
        1.0
    ]  # the interpreter is slow, and its time is no matter
    return [
        *decode.measure(batch(2, 512, 256, 1), True, 1.0, None),
        *decode.measure(batch(2, 0, 256, 1), True, 1.0, None),
        *prefill.measure(batch(1, 0, 256, 128), True, 0.1, None),
    ]


def test_the_triton_side_calls_fa3_by_its_signature():
    with isolated(TRITON_INTERPRET="1") as run:
        shared, unshared, sparse = run(rows_beside_fa3)
    assert 0 < shared.error < 1e-3 and 0 < sparse.error < 1e-3
    assert unshared.error == unshared.baseline_error


def test_a_result_is_wrong_past_twice_the_error_of_fa3():
    def row(error):
        return Row("shared_decode", 1 << 17, 8, baselines.FA3, 1.0, 3.9, error, 0.002)

    assert [row(error).is_wrong for error in (0.004, 0.0041, float("nan"))] == [False, True, True]
    assert row(0).cells["target"] == "4x: MISSED"
