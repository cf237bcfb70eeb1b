"""The planner may not import the kernels, so its figure is compared with theirs here."""

import pytest
import torch

from farspan.planning import Options, plan
from farspan.planning.memory import scratch
from farspan_bench.checks.planning import _as_logged
from farspan_kernels.launch import HEAD_SIZES
from farspan_kernels.shared_decode.work_list import workspace_size
from farspan_kernels.sparse_prefill.chunks import BLOCK
from farspan_kernels.sparse_prefill.triton_attention import empty_selection


def counted(config, **options):
    return plan(config, Options(**options)).memory.overhead.kernel_scratch


@pytest.mark.parametrize("tp", [1, 4, 16])
@pytest.mark.parametrize("head_size", HEAD_SIZES)
def test_scratch_is_what_the_kernels_reserve(llama, head_size, tp):
    config, heads = llama | {"head_dim": head_size}, 32 // tp
    workspace = 4 * workspace_size(heads, head_size)
    assert counted(config, tp=tp) == workspace

    last, tiles = 131072 // BLOCK, 8192 // BLOCK + 2
    query = torch.empty(1, heads, head_size, dtype=torch.bfloat16, device="meta")
    chosen = empty_selection(query, max(8 // tp, 1), range(last + 1 - tiles, last + 1))
    selection = sum(tensor.nbytes for tensor in vars(chosen).values())
    assert counted(config, tp=tp, kernels="sparse") == workspace + selection


def test_there_is_none_where_no_kernel_of_ours_runs(llama, latent):
    assert scratch._HEAD_SIZES == HEAD_SIZES
    assert counted(latent) == counted(llama | {"head_dim": 96}) == 0
    assert counted(llama, prefix_caching=False) == counted(llama, dtype="fp32") == 0


def test_it_comes_out_of_the_pool(llama):
    ours, stock = plan(llama), plan(llama, Options(kernels="stock"))
    assert stock.memory.pool_bytes - ours.memory.pool_bytes == counted(llama) > 0
    assert stock.command.endswith("--kernels stock")


def test_a_log_of_stock_vllm_is_scored_without_it(folder):
    assert _as_logged(folder, {"config": "config.json"}).memory.overhead.kernel_scratch == 0
