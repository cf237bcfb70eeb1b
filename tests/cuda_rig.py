"""The CUDA backend without a GPU: real vLLM layers, Triton's interpreter, and the reference
standing in for the FlashAttention functions that import only on CUDA."""

import json
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import torch
from torch.testing import assert_close

from farspan.settings import Settings, use_settings
from farspan_kernels.launch import FP8
from farspan_kernels.shared_decode.reference import reference_attention
from isolated import isolated
from paged_batches import Batch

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


def make_rig(
    folder: Path,
    head_size=64,
    kernels="exact",
    drafts=None,
    kv_dtype="auto",
    graphs="FULL_AND_PIECEWISE",
    is_draft=False,
    **layer_options,
) -> Rig:
    from vllm import ModelRegistry
    from vllm.config import (
        CUDAGraphMode,
        DeviceConfig,
        ModelConfig,
        VllmConfig,
        set_current_vllm_config,
    )
    from vllm.model_executor.layers.attention import Attention
    from vllm.model_executor.models.llama import LlamaForCausalLM
    from vllm.plugins import load_general_plugins
    from vllm.v1.attention.backends import flash_attn
    from vllm.v1.attention.backends.registry import AttentionBackendEnum
    from vllm.v1.kv_cache_interface import AttentionSpec
    from vllm.v1.worker.workspace import init_workspace_manager

    from farspan.engine.worker.paths import PathBuilder, drain, timings

    use_settings(Settings(kernels=kernels))
    stock_calls = []
    drain()
    timings.clear()
    PathBuilder.active.clear()

    def stock_attention(q, k, v, out, cu_seqlens_q, seqused_k, block_table, **options):
        stock_calls.append(options | {"lengths": seqused_k.tolist()})
        cache = (k.transpose(1, 2), v.transpose(1, 2))
        if k.dtype == FP8:
            q_scale, *scales = (options[f"{name}_descale"][0, :, None, None] for name in "qkv")
            q = (q.float().unflatten(1, (len(q_scale), -1)) * q_scale).flatten(1, 2)
            cache = [half.float() * scale for half, scale in zip(cache, scales, strict=True)]
        assert seqused_k.any(), "FA3's scheduler would divide by zero"
        counts, scale = cu_seqlens_q.diff().tolist(), options["softmax_scale"]
        real = slice(sum(counts))
        out[real] = reference_attention(q[real], *cache, block_table, seqused_k, counts, scale)

    flash_attn.flash_attn_varlen_func = stock_attention
    flash_attn.get_flash_attn_version = lambda **_: 3
    flash_attn.get_scheduler_metadata = lambda **_: torch.zeros(1, dtype=torch.int32)
    flash_attn.flash_attn_supports_kv_cache_dtype = lambda *_, **__: True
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
    config.cache_config.cache_dtype = kv_dtype
    config.compilation_config.cudagraph_mode = CUDAGraphMode[graphs]
    config.compilation_config.max_cudagraph_capture_size = 16
    if drafts:
        config.speculative_config = SimpleNamespace(
            num_speculative_tokens=drafts, max_num_new_slots_for_drafting=0
        )
    backend = AttentionBackendEnum.FLASH_ATTN.get_class()
    layer_options |= {"prefix": LAYER, "attn_backend": backend, "cache_config": config.cache_config}
    with set_current_vllm_config(config):
        layer = Attention(6, head_size, 3 / head_size**0.5, 2, **layer_options)
        layer.is_draft_layer, dtype = is_draft, layer.kv_cache_torch_dtype
        layer.kv_cache = torch.empty_permuted((2, 2, 16, 2 * head_size), (0, 2, 1, 3), dtype=dtype)
        spec = AttentionSpec(block_size=16, num_kv_heads=2, head_size=head_size, dtype=dtype)
        builder = backend.get_builder_cls()(spec, [LAYER], config, device)
    return Rig(config, layer, builder, stock_calls)


def cuda_process():
    """Yields a function that runs another in a process where the backend is registered."""
    return isolated(
        FARSPAN_DEVICE="cuda",
        FARSPAN_KERNELS="exact",
        TRITON_INTERPRET="1",
        HF_HUB_OFFLINE="1",
        OMP_NUM_THREADS="1",
    )
