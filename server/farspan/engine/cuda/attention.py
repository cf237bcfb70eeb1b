"""vLLM's FlashAttention backend, with decode steps on the shared-prefix kernel.

Everything else stays FlashAttention's: prefill, mixed batches, cache writes, and each layer or
setting that the kernel does not cover. If this module fails to import, vLLM skips FlashAttention
altogether, so Triton kernels are imported only when they run.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from vllm import envs
from vllm.config import VllmConfig, get_current_vllm_config_or_none
from vllm.v1.attention.backend import AttentionCGSupport, AttentionType, CommonAttentionMetadata
from vllm.v1.attention.backends.flash_attn import (
    FlashAttentionBackend,
    FlashAttentionImpl,
    FlashAttentionMetadata,
    FlashAttentionMetadataBuilder,
)
from vllm.v1.kv_cache_interface import AttentionSpec, KVCacheSpec
from vllm.v1.worker.workspace import current_workspace_manager

from farspan_kernels.shared_decode.work_list import DTYPES, HEAD_SIZES, WorkList, workspace_size


class SharedPrefixBackend(FlashAttentionBackend):
    @staticmethod
    def get_impl_cls() -> type["SharedPrefixAttention"]:
        return SharedPrefixAttention

    @staticmethod
    def get_builder_cls() -> type["SharedPrefixBuilder"]:
        return SharedPrefixBuilder


@dataclass(kw_only=True)
class DecodeStep(FlashAttentionMetadata):
    """A step with one query per request. Layers that are not covered read it as stock metadata."""

    work: WorkList


class SharedPrefixBuilder(FlashAttentionMetadataBuilder):
    def __init__(
        self,
        kv_cache_spec: AttentionSpec,
        layer_names: list[str],
        vllm_config: VllmConfig,
        device: torch.device,
    ) -> None:
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)
        self.work: WorkList | None = None
        layers = vllm_config.compilation_config.static_forward_context
        impls = (layers[name].impl for name in layer_names)
        if any(isinstance(impl, SharedPrefixAttention) and impl.covered for impl in impls):
            group_size = self.num_heads_q // self.num_heads_kv
            self.work = WorkList(_max_requests(vllm_config), self.block_size, group_size, device)
            # Each of these would reuse a step's work list with other pages or lengths.
            self.supports_update_block_table = False
            self.supports_draft_decode_metadata_update = False

    @classmethod
    def get_cudagraph_support(
        cls, vllm_config: VllmConfig, kv_cache_spec: KVCacheSpec
    ) -> AttentionCGSupport:
        """A graph captured on a decode step must never replay a batch that has a prefill."""
        stock = super().get_cudagraph_support(vllm_config, kv_cache_spec)
        if stock is AttentionCGSupport.ALWAYS and _covers_engine(vllm_config):
            return AttentionCGSupport.UNIFORM_BATCH
        return stock

    def build(
        self,
        common_prefix_len: int,
        common_attn_metadata: CommonAttentionMetadata,
        fast_build: bool = False,
    ) -> FlashAttentionMetadata:
        stock = super().build(common_prefix_len, common_attn_metadata, fast_build)
        if self.work is None or stock.max_query_len != 1 or stock.causal is not True:
            return stock
        # Padding comes last, so query i is request i's. It has no query, and may have a length.
        requests = min(common_attn_metadata.num_reqs, stock.num_actual_tokens)
        lengths = stock.seq_lens[:requests] * stock.query_start_loc[: requests + 1].diff()
        pages = stock.max_seq_len // self.block_size + 1
        self.work.fill(stock.block_table[:requests, :pages], lengths)
        return DecodeStep(**vars(stock), work=self.work)


class SharedPrefixAttention(FlashAttentionImpl):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.covered = False
        config = get_current_vllm_config_or_none()
        if config is not None and _covers_engine(config) and self._is_plain():
            self.covered = True
            self.workspace_size = workspace_size(
                _max_requests(config), self.num_heads, self.head_size
            )

    def forward(
        self,
        layer: Any,  # vLLM's two base classes disagree on its type
        query: Tensor,
        key: Tensor,
        value: Tensor,
        kv_cache: Tensor,
        attn_metadata: FlashAttentionMetadata,
        output: Tensor,
        output_scale: Tensor | None = None,
        output_block_scale: Tensor | None = None,
    ) -> Tensor:
        if self.covered and attn_metadata is None:
            self._workspace()  # the run that measures memory, before the KV cache is sized
        fused_quantisation = output_scale is not None or output_block_scale is not None
        if not self.covered or not isinstance(attn_metadata, DecodeStep) or fused_quantisation:
            return super().forward(
                layer,
                query,
                key,
                value,
                kv_cache,
                attn_metadata,
                output,
                output_scale,
                output_block_scale,
            )

        from farspan_kernels.shared_decode.triton_attention import decode_attention

        requests = len(attn_metadata.work.block_table)
        keys, values = kv_cache.chunk(2, dim=-1)
        decode_attention(
            query[:requests],
            keys,
            values,
            attn_metadata.work,
            self.scale,
            output=output[:requests],
            workspace=self._workspace(),
        )
        return output

    def _is_plain(self) -> bool:
        return (
            self.attn_type == AttentionType.DECODER
            and self.head_size in HEAD_SIZES
            and self.kv_cache_dtype == "auto"
            and self.sliding_window == (-1, -1)
            and self.alibi_slopes is None
            and self.sinks is None
            and not self.logits_soft_cap
        )

    def _workspace(self) -> Tensor:
        manager = current_workspace_manager()
        return manager.get_simultaneous(((self.workspace_size,), torch.float32))[0]


def _covers_engine(config: VllmConfig) -> bool:
    model, parallel = config.model_config, config.parallel_config
    return (
        model is not None
        and model.dtype in DTYPES
        and not model.is_mm_prefix_lm
        and model.rswa_window is None
        and config.speculative_config is None
        and not config.cache_config.kv_sharing_fast_prefill
        and parallel.decode_context_parallel_size == 1
        and parallel.prefill_context_parallel_size == 1
        and not envs.VLLM_BATCH_INVARIANT  # grouping makes rounding depend on the batch
    )


def _max_requests(config: VllmConfig) -> int:
    """A batch may be padded to the size of a captured graph."""
    graph_size = config.compilation_config.max_cudagraph_capture_size or 0
    return max(config.scheduler_config.max_num_seqs, graph_size)
