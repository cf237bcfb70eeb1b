"""The CPU attention backend: one plan per step, which every layer runs."""

from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor
from vllm.config import VllmConfig
from vllm.v1.attention.backend import (
    AttentionBackend,
    AttentionImpl,
    AttentionLayer,
    AttentionMetadata,
    AttentionMetadataBuilder,
    AttentionType,
    CommonAttentionMetadata,
)
from vllm.v1.kv_cache_interface import AttentionSpec
from vllm.v1.kv_cache_layout import KVCacheLayout

from farspan.engine.worker.cpu.support import refuse
from farspan.engine.worker.paths import PathBuilder, Paths, attend_sparsely
from farspan_kernels.shared_decode.torch_attention import paged_attention
from farspan_kernels.shared_decode.torch_plan import Plan, plan_attention
from farspan_kernels.sparse_prefill import torch_attention as sparse
from farspan_kernels.sparse_prefill.chunks import Chunk


class TorchAttentionBackend(AttentionBackend):
    """Stores a layer as [2 * kv_heads, pages, page_size, head_size], keys before values.

    Neighbouring pages then form dense matrices, which are multiplied where they lie.
    """

    forward_includes_kv_cache_update = False
    supported_dtypes: ClassVar[list[torch.dtype]] = [torch.float32, torch.bfloat16, torch.float16]

    @staticmethod
    def get_name() -> str:
        return "CPU_ATTN"

    @staticmethod
    def get_impl_cls() -> type["TorchAttention"]:
        return TorchAttention

    @staticmethod
    def get_builder_cls() -> type["StepBuilder"]:
        return StepBuilder

    @classmethod
    def supported_kv_cache_layouts(cls) -> tuple[KVCacheLayout, ...]:
        return (KVCacheLayout.LHBNC,)

    @classmethod
    def customize_spec(cls, spec: AttentionSpec) -> AttentionSpec:
        if spec.head_size_v != spec.head_size:
            refuse("keys and values of different sizes")
        return replace(
            spec,
            num_head_slots=2 * spec.num_kv_heads,
            state_content_bytes=spec.head_size * spec.dtype.itemsize,
        )

    @classmethod
    def get_preferred_block_size(cls, default_block_size: int) -> int:
        """Small, since a cache hit prefills its last partial page again."""
        return 32


@dataclass
class Step(AttentionMetadata):
    plan: Plan
    """For all but the chunks."""
    chunks: list[tuple[slice, Chunk, Plan]]
    """Those that may be sparse, each with the plan for a layer in which it is not."""
    threshold: float


class StepBuilder(AttentionMetadataBuilder[Step], PathBuilder):
    def __init__(
        self,
        kv_cache_spec: AttentionSpec,
        layer_names: list[str],
        vllm_config: VllmConfig,
        device: torch.device,
    ) -> None:
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)
        layer = vllm_config.compilation_config.static_forward_context[layer_names[0]]
        self.group_size: int = layer.num_heads // kv_cache_spec.num_kv_heads
        self._shared = 0
        self.activate(Paths.of(vllm_config), layer)

    def build(
        self,
        common_prefix_len: int,
        common_attn_metadata: CommonAttentionMetadata,
        fast_build: bool = False,
    ) -> Step:
        return self.build_for(self.paths, common_attn_metadata)

    def build_for(self, paths: Paths, common: CommonAttentionMetadata) -> Step:
        def planned(table: Tensor, lengths: Tensor, queries: list[int]) -> Plan:
            sizes = {"page_size": self.kv_cache_spec.block_size, "group_size": self.group_size}
            return plan_attention(table, lengths, queries, **sizes, share=paths.share)

        lengths, chunks = common.seq_lens.clone(), []
        for row, (tokens, chunk) in paths.sparse_chunks(common).items():
            dense = planned(chunk.pages[None], common.seq_lens[row, None], [chunk.queries])
            chunks.append((tokens, chunk, dense))
            lengths[row] = 0
        queries = common.query_start_loc_cpu.diff().tolist()
        plan = planned(common.block_table_tensor, lengths, queries)
        self._shared += plan.sharers
        return Step(plan, chunks, paths.threshold or 0)

    def count_shared(self) -> int:
        return self._shared


class TorchAttention(AttentionImpl[Step]):
    def __init__(
        self,
        num_heads: int,
        head_size: int,
        scale: float,
        num_kv_heads: int | None = None,
        alibi_slopes: list[float] | None = None,
        sliding_window: int | None = None,
        kv_cache_dtype: str = "auto",
        logits_soft_cap: float | None = None,
        attn_type: str = AttentionType.DECODER,
        kv_sharing_target_layer_name: str | None = None,
        **options: object,
    ) -> None:
        if alibi_slopes is not None:
            refuse("ALiBi")
        if logits_soft_cap:
            refuse("a soft cap on attention scores")
        for name, value in options.items():
            if value is not None:
                refuse(f"the attention option {name}")
        self.num_heads = num_heads
        self.head_size = head_size
        self.scale = scale
        self.kv_cache_dtype = kv_cache_dtype

    def do_kv_cache_update(
        self,
        layer: AttentionLayer,
        key: Tensor,
        value: Tensor,
        kv_cache: Tensor,
        slot_mapping: Tensor,
    ) -> None:
        """Only dummy runs have padding. Its slot of -1 becomes 0, which is in the null page."""
        slots = kv_cache.transpose(0, 1).view(kv_cache.shape[1], -1, self.head_size)
        slots[:, slot_mapping.clamp(min=0)] = torch.cat((key, value), dim=1).transpose(0, 1)

    def forward(
        self,
        layer: AttentionLayer,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        kv_cache: Tensor,
        attn_metadata: Step | None,
        output: Tensor,
        output_scale: Tensor | None = None,
        output_block_scale: Tensor | None = None,
    ) -> Tensor:
        if attn_metadata is None:  # the run that measures memory has no cache
            return output.zero_()
        step, scale = attn_metadata, self.scale
        keys, values = cache = kv_cache.chunk(2, dim=1)
        output.copy_(paged_attention(query, keys, values, step.plan, scale))
        for tokens, chunk, dense in step.chunks:
            own, result = query[tokens], output[tokens]
            if not attend_sparsely(sparse, own, cache, chunk, scale, step.threshold, result):
                result.copy_(paged_attention(own, keys, values, dense, scale))
        return output
