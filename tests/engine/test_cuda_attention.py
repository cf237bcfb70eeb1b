"""The CUDA backend without a GPU: real vLLM layers, Triton's interpreter, and the reference
standing in for the FlashAttention functions that import only on CUDA."""

import json
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

from farspan.settings import Settings, use_settings
from farspan_kernels.shared_decode.reference import reference_attention
from isolated import isolated
from paged_batches import Batch, make_batch

LAYER = "layers.0"
MODEL = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 384,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "num_hidden_layers": 1,
    "vocab_size": 64,
    "max_position_embeddings": 16384,
    "dtype": "float16",
}
SHARED = [({"a": 33}, 3), ({}, 20), ({"a": 33}, 5), ({"a": 33}, 4)]


@dataclass
class Rig:
    """One attention layer and its builder, chosen by FlashAttention's name as vLLM does."""

    config: object
    layer: object
    builder: object
    stock_calls: list
    starts = torch.zeros(9, dtype=torch.int32)

    def build(self, batch: Batch):
        from vllm.v1.attention.backend import CommonAttentionMetadata

        starts = batch.query_starts
        common = CommonAttentionMetadata(
            query_start_loc=self.starts[: len(starts)].copy_(starts),
            query_start_loc_cpu=starts,
            seq_lens=batch.lengths,
            seq_lens_cpu_upper_bound=batch.lengths,
            num_reqs=len(batch.lengths),
            num_actual_tokens=len(batch.query),
            max_query_len=max(batch.query_lengths),
            max_seq_len=int(batch.lengths.max()),
            block_table_tensor=batch.block_table,
            slot_mapping=torch.full((len(batch.query),), -1),
        )
        return self.builder.build(0, common)

    def forward(self, batch: Batch, metadata) -> torch.Tensor:
        output = torch.full_like(batch.query, torch.nan)
        self.layer.impl.forward(self.layer, batch.query, None, None, batch.cache, metadata, output)
        return output.float()

    def check(self, batch: Batch) -> list[list[int]]:
        """Returns the lengths that each call of FlashAttention was given."""
        self.stock_calls.clear()
        assert_close(self.forward(batch, self.build(batch)), batch.expected(), atol=4e-3, rtol=0)
        return [call["lengths"] for call in self.stock_calls]


def make_rig(folder: Path, head_size=64, kernels="exact", drafts=None, **layer_options) -> Rig:
    from vllm import ModelRegistry
    from vllm.config import DeviceConfig, ModelConfig, VllmConfig, set_current_vllm_config
    from vllm.model_executor.layers.attention import Attention
    from vllm.model_executor.models.llama import LlamaForCausalLM
    from vllm.plugins import load_general_plugins
    from vllm.v1.attention.backends import flash_attn
    from vllm.v1.attention.backends.registry import AttentionBackendEnum
    from vllm.v1.kv_cache_interface import AttentionSpec
    from vllm.v1.worker.workspace import init_workspace_manager

    from farspan.engine.worker.paths import PathBuilder, drain

    use_settings(Settings(kernels=kernels))
    stock_calls = []
    drain()
    PathBuilder.active.clear()

    def stock_attention(q, k, v, out, cu_seqlens_q, seqused_k, block_table, **options):
        stock_calls.append(options | {"lengths": seqused_k.tolist()})
        cache = (k.transpose(1, 2), v.transpose(1, 2))
        counts, scale = cu_seqlens_q.diff().tolist(), options["softmax_scale"]
        real = slice(sum(counts))
        out[real] = reference_attention(q[real], *cache, block_table, seqused_k, counts, scale)

    flash_attn.flash_attn_varlen_func = stock_attention
    flash_attn.get_flash_attn_version = lambda **_: 3
    flash_attn.get_scheduler_metadata = lambda **_: torch.zeros(1, dtype=torch.int32)
    flash_attn.flash_attn_supports_sinks = lambda: True

    load_general_plugins()
    ModelRegistry.register_model("LlamaForCausalLM", LlamaForCausalLM)
    (folder / "config.json").write_text(json.dumps(MODEL))
    device = torch.device("cpu")
    init_workspace_manager(device)
    config = VllmConfig(
        model_config=ModelConfig(str(folder), skip_tokenizer_init=True, dtype="float16"),
        device_config=DeviceConfig("cpu"),
    )
    if drafts:
        config.speculative_config = SimpleNamespace(
            num_speculative_tokens=drafts, max_num_new_slots_for_drafting=0
        )
    backend = AttentionBackendEnum.FLASH_ATTN.get_class()
    spec = AttentionSpec(block_size=16, num_kv_heads=2, head_size=head_size, dtype=torch.float16)
    with set_current_vllm_config(config):
        layer = Attention(
            6, head_size, 3 / head_size**0.5, 2, prefix=LAYER, attn_backend=backend, **layer_options
        )
        builder = backend.get_builder_cls()(spec, [LAYER], config, device)
    return Rig(config, layer, builder, stock_calls)


def decode_step(folder: Path) -> None:
    from vllm.v1.worker.workspace import lock_workspace

    rig, batch = make_rig(folder), make_batch(SHARED, dtype=torch.float16, layout="BHNC")
    rig.forward(batch, None)  # vLLM measures memory, and then lets no workspace grow
    lock_workspace()

    assert rig.check(batch) == [[0, 20, 0, 0]]
    assert rig.builder.count_shared() == 3
    assert rig.build(batch).seq_lens.equal(batch.lengths)  # for the layers that are not covered
    assert not rig.builder.supports_update_block_table


def lengths_left_to_stock(folder: Path, requests, queries, drafts=None, mixed=None) -> list[int]:
    from farspan.engine.worker.cuda import attention

    rig = make_rig(folder, drafts=drafts)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(attention, "MIN_MIXED_TOKENS", mixed or attention.MIN_MIXED_TOKENS)
        (lengths,) = rig.check(make_batch(requests, query_lengths=queries, dtype=torch.float16))
    return lengths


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
    rig.layer.kv_cache = make_batch(SHARED, dtype=torch.float16, layout="BNHC").cache
    assert running() == ["exact", "sparse"]
    sound = compare_kernels()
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
    assert rig.stock_calls[-1]["lengths"] == [0, 20, 0, 532]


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
    rigs = (make_rig(folder, kernels=kernels) for kernels in ("exact", "sparse"))
    return [r.builder.get_cudagraph_support(r.config, r.builder.kv_cache_spec).name for r in rigs]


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
    with isolated(
        FARSPAN_DEVICE="cuda", FARSPAN_KERNELS="exact", TRITON_INTERPRET="1", HF_HUB_OFFLINE="1"
    ) as run:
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
    assert backend(lengths_left_to_stock, tmp_path, SHARED, [3, 3, 2, 3], 2) == [0, 20, 0, 0]


def test_enough_decodes_share_their_prefix_beside_a_prefill(backend, tmp_path):
    left = backend(lengths_left_to_stock, tmp_path, SHARED, [1, 1, 1, 4], None, 1000)
    assert left == [0, 20, 0, 532]


def test_a_chunk_that_keeps_too_much_is_dense(backend, tmp_path):
    backend(sparse_step, tmp_path)


def test_the_proof_passes_these_kernels_and_catches_wrong_ones(backend, tmp_path):
    sound, broken = backend(proof, tmp_path)
    assert sound == []
    assert [fault.partition(" differs from stock")[0] for fault in broken] == [
        "shared-prefix decode",
        "sparse prefill",
    ]


def test_no_graph_replays_a_sparse_prefill(backend, tmp_path):
    assert backend(graph_support, tmp_path) == ["ALWAYS", "UNIFORM_BATCH"]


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
