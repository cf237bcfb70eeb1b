"""The CUDA backend and its proof, without a GPU."""

from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

from cuda_rig import cuda_process, make_rig
from farspan.settings import Settings, use_settings
from paged_batches import make_batch

SHARED = [({"a": 33}, 3), ({}, 20), ({"a": 33}, 5), ({"a": 33}, 4)]
UNSHARED = [({}, 531), ({}, 20), ({}, 533), ({}, 532)]


def decode_step(folder: Path) -> None:
    from vllm.v1.worker.workspace import lock_workspace

    rig, batch = make_rig(folder), make_batch(SHARED, dtype=torch.float16, layout="BHNC")
    rig.forward(batch, None)  # vLLM measures memory, and then lets no workspace grow
    lock_workspace()

    assert rig.check(batch) == [[1, 20, 0, 0]]
    assert rig.builder.count_shared() == 3
    assert rig.build(batch).seq_lens.equal(batch.lengths)  # for the layers that are not covered
    assert not rig.builder.supports_update_block_table


def lengths_left_to_stock(folder: Path, requests, queries, options: dict) -> list[int]:
    batch = make_batch(requests, query_lengths=queries, dtype=torch.float16)
    return make_rig(folder, **options).check(batch)[0]


def eager_steps(folder: Path, queries: list[int], graphs: str, drafts: int | None) -> list[bool]:
    """Whether the layers launch our decode, as the batch turns from unshared to shared and back."""
    from farspan.engine.worker.cuda import attention

    rig, launched = make_rig(folder, graphs=graphs, drafts=drafts), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(attention, "MIN_EAGER_TOKENS", 1000)
        for requests in (UNSHARED, UNSHARED, SHARED, SHARED, UNSHARED, UNSHARED):
            batch = make_batch(requests, query_lengths=queries, dtype=torch.float16)
            step = rig.build(batch)
            assert_close(rig.forward(batch, step), batch.expected(), atol=4e-3, rtol=0)
            launched.append(isinstance(step, attention.Step))
    return launched


def drafters_step(folder: Path) -> None:
    rig, batch = make_rig(folder, drafts=2, is_draft=True), make_batch(SHARED, dtype=torch.float16)
    assert rig.builder.supports_draft_decode_metadata_update

    captured = rig.build(batch)
    batch.lengths -= 1  # a fused graph moves the lengths in place, and builds nothing
    rig.builder.update_draft_decode_metadata(captured)
    assert_close(rig.forward(batch, captured), batch.expected(), atol=4e-3, rtol=0)


def fp8_proof(folder: Path) -> list[list[str]]:
    """Its faults as the kernel is, and with each scale left out in turn."""
    from farspan.engine.worker.paths import running
    from farspan.engine.worker.proof import compare_kernels
    from farspan_kernels.shared_decode import triton_attention as decode

    rig = make_rig(folder, kernels="sparse", kv_dtype="fp8")
    assert running() == ["exact"]
    rig.layer._q_scale.fill_(0.5)
    rig.layer._k_scale = torch.tensor([0.05, 2.0])
    rig.layer._v_scale.fill_(0.001)
    faults, attend = [compare_kernels()], decode.decode_attention
    for lost in range(3):

        def unscaled(*given, descales, lost=lost, **named):
            descales = (*descales[:lost], torch.ones(()), *descales[lost + 1 :])
            attend(*given, descales=descales, **named)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(decode, "decode_attention", unscaled)
            faults.append(compare_kernels())
    return faults


def sparse_step(folder: Path) -> None:
    """Random keys give the selector nothing to drop, so the chunk returns to FlashAttention."""
    from farspan.engine.worker.paths import drain

    rig = make_rig(folder, kernels="sparse")
    batch = make_batch([({}, 20), ({}, 4200)], query_lengths=[1, 512], dtype=torch.float16)
    rig.forward(batch, None)
    assert rig.check(batch) == [[20, 0], [4200]]
    assert drain()["kept"] == 6 * sum(range(29, 34))


def proof(folder: Path) -> list[list[str]]:
    """Its faults as the kernels are, and with the keys of each tile taken from the next page."""
    from farspan.engine.worker.paths import running
    from farspan.engine.worker.proof import compare_kernels
    from farspan_kernels.shared_decode import triton_attention as decode
    from farspan_kernels.sparse_prefill import triton_attention as sparse

    def misreading(attend):
        return lambda query, keys, *rest, **named: attend(
            query,
            torch.empty_strided(keys.shape, keys.stride(), dtype=keys.dtype).copy_(keys.roll(1, 0)),
            *rest,
            **named,
        )

    rig = make_rig(folder, kernels="sparse")
    assert running() == ["exact", "sparse"]
    sound = compare_kernels()
    assert [1, 0] in [call["lengths"] for call in rig.stock_calls]  # with every request taken
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decode, "decode_attention", misreading(decode.decode_attention))
        patch.setattr(sparse, "attend", misreading(sparse.attend))
        return [sound, compare_kernels()]


def replayed_step(folder: Path) -> None:
    """A graph holds the tensors of its capture, and sees only what is written into them."""
    rig, batch = make_rig(folder), make_batch(SHARED, dtype=torch.float16)
    table, lengths = batch.block_table.clone(), batch.lengths.clone()
    batch.block_table.zero_()
    batch.lengths.fill_(len(table[0]) * 16)
    captured = rig.build(batch)
    addresses = {
        name: t.data_ptr() for name, t in vars(captured.work).items() if torch.is_tensor(t)
    }

    batch.block_table.copy_(table)
    batch.lengths.copy_(lengths)
    expected = batch.expected()
    batch.query_lengths[-1] = 0  # now padding, with a length left over
    work = rig.build(batch).work

    assert addresses == {name: getattr(work, name).data_ptr() for name in addresses}
    assert_close(rig.forward(batch, captured)[:-1], expected[:-1], atol=4e-3, rtol=0)
    assert rig.stock_calls[-1]["lengths"] == [1, 20, 0, 532]


def stock_step(folder: Path, queries: list[int], head_size: int, options: dict) -> dict:
    rig = make_rig(folder, head_size, **options)
    batch = make_batch(SHARED, query_lengths=queries, head_size=head_size, dtype=torch.float16)
    assert rig.check(batch) == [batch.lengths.tolist()]
    (call,) = rig.stock_calls
    return {name: value for name, value in call.items() if not torch.is_tensor(value)}


def graph_support(folder: Path) -> list[str]:
    from vllm.v1.attention.backend import AttentionCGSupport
    from vllm.v1.attention.backends.flash_attn import FlashAttentionMetadataBuilder

    FlashAttentionMetadataBuilder._cudagraph_support = AttentionCGSupport.ALWAYS  # as on Hopper
    choices = ("exact", "auto"), ("sparse", "auto"), ("sparse", "fp8")
    rigs = (make_rig(folder, kernels=kernels, kv_dtype=dtype) for kernels, dtype in choices)
    return [r.builder.get_cudagraph_support(r.config, r.builder.kv_cache_spec).name for r in rigs]


def named_backends(folder: Path) -> list[str]:
    from vllm.v1.worker.worker_base import WorkerBase

    worker = SimpleNamespace(vllm_config=make_rig(folder).config)
    return WorkerBase.farspan_answer(worker, "backends")


def registered_backend(device: str, kernels: str) -> str:
    from vllm.v1.attention.backends.registry import AttentionBackendEnum

    from farspan.engine.plugins import register_attention

    AttentionBackendEnum.FLASH_ATTN.clear_override()
    use_settings(Settings(device=device, kernels=kernels))
    register_attention()
    name = AttentionBackendEnum.FLASH_ATTN.get_class().__name__
    use_settings(Settings())
    register_attention()
    return name


@pytest.fixture(scope="module")
def backend():
    with cuda_process() as run:
        yield run


def test_a_decode_step_runs_on_the_shared_prefix_kernel(backend, tmp_path):
    backend(decode_step, tmp_path)


def test_captured_metadata_serves_a_later_step(backend, tmp_path):
    backend(replayed_step, tmp_path)


@pytest.mark.parametrize(
    ("queries", "head_size", "options", "passed_on"),
    [
        ([1, 9, 1, 1], 64, {}, {"max_seqlen_q": 9}),
        ([1] * 4, 96, {}, {}),
        ([1] * 4, 64, {"per_layer_sliding_window": 4096}, {"window_size": [4095, 0]}),
        ([1] * 4, 64, {"logits_soft_cap": 30.0}, {"softcap": 30.0}),
        ([1] * 4, 64, {"alibi_slopes": [0.5] * 6}, {}),
        ([1] * 4, 64, {"sinks": torch.zeros(6)}, {}),
    ],
    ids=["prefill", "head size", "sliding window", "soft cap", "alibi", "sinks"],
)
def test_the_rest_goes_to_flash_attention(
    backend, tmp_path, queries, head_size, options, passed_on
):
    assert passed_on.items() <= backend(stock_step, tmp_path, queries, head_size, options).items()


def test_draft_tokens_share_their_prefix_too(backend, tmp_path):
    left = backend(lengths_left_to_stock, tmp_path, SHARED, [3, 3, 2, 3], {"drafts": 2})
    assert left == [1, 20, 0, 0]


def test_a_drafter_keeps_its_fused_graph(backend, tmp_path):
    backend(drafters_step, tmp_path)


@pytest.mark.parametrize(
    ("queries", "graphs", "drafts"),
    [
        ([1, 1, 1, 4], "FULL_AND_PIECEWISE", None),
        ([1] * 4, "NONE", None),
        ([5] * 4, "FULL_AND_PIECEWISE", 4),
    ],
    ids=["beside a prefill", "with no graphs", "larger than any graph"],
)
def test_eager_steps_launch_only_while_enough_is_shared(backend, tmp_path, queries, graphs, drafts):
    launched = backend(eager_steps, tmp_path, queries, graphs, drafts)
    assert launched == [False, False, False, True, True, False]  # a step late


def test_a_step_that_a_graph_may_replay_always_launches(backend, tmp_path):
    assert all(backend(eager_steps, tmp_path, [1, 1, 1, 4], "FULL", None))


@pytest.mark.parametrize(
    ("kv_dtype", "left"), [("float16", [1, 20, 0, 0]), ("bfloat16", [531, 20, 533, 532])]
)
def test_naming_the_models_own_dtype_keeps_the_kernels(backend, tmp_path, kv_dtype, left):
    assert backend(lengths_left_to_stock, tmp_path, SHARED, None, {"kv_dtype": kv_dtype}) == left


def test_the_proof_covers_fp8_and_each_of_its_scales(backend, tmp_path):
    sound, *broken = backend(fp8_proof, tmp_path)
    assert sound == []
    assert all("differs from stock" in fault for (fault,) in broken)


def test_a_chunk_that_keeps_too_much_is_dense(backend, tmp_path):
    backend(sparse_step, tmp_path)


def test_the_proof_passes_these_kernels_and_catches_wrong_ones(backend, tmp_path):
    sound, broken = backend(proof, tmp_path)
    assert sound == []
    assert [fault.partition(" differs from stock")[0] for fault in broken] == [
        "shared-prefix decode",
        "sparse prefill",
    ]


def test_a_worker_names_the_backends_that_vllm_chose(backend, tmp_path):
    assert backend(named_backends, tmp_path) == ["FLASH_ATTN"]


def test_no_graph_replays_a_sparse_prefill(backend, tmp_path):
    assert backend(graph_support, tmp_path) == ["ALWAYS", "UNIFORM_BATCH", "ALWAYS"]


@pytest.mark.parametrize(
    ("device", "kernels", "name"),
    [
        ("cuda", "exact", "SharedPrefixBackend"),
        ("cuda", "sparse", "SharedPrefixBackend"),
        ("cuda", "stock", "FlashAttentionBackend"),
        ("cpu", "exact", "FlashAttentionBackend"),
    ],
)
def test_the_backend_is_registered_only_when_asked_for(backend, device, kernels, name):
    assert backend(registered_backend, device, kernels) == name
