"""vLLM's FlashAttention backend, less the requests that farspan's kernels do better.

FlashAttention runs first, on a batch in which those requests have no keys, and the kernels then
write their rows. Cache writes, and each layer or setting that is not covered, stay its own. If
this module fails to import, vLLM skips FlashAttention altogether, so Triton kernels are imported
only when they run.
"""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from vllm import envs
from vllm.config import CUDAGraphMode, VllmConfig, get_current_vllm_config_or_none
from vllm.utils.torch_utils import PIN_MEMORY, kv_cache_dtype_str_to_dtype
from vllm.v1.attention.backend import (
    AttentionCGSupport,
    AttentionType,
    CommonAttentionMetadata,
    max_decode_query_len,
)
from vllm.v1.attention.backends.flash_attn import (
    FlashAttentionBackend,
    FlashAttentionImpl,
    FlashAttentionMetadata,
    FlashAttentionMetadataBuilder,
)
from vllm.v1.kv_cache_interface import AttentionSpec, KVCacheSpec
from vllm.v1.worker.workspace import current_workspace_manager

from farspan.engine.worker.paths import PathBuilder, Paths, attend_sparsely
from farspan_kernels.launch import DTYPES, FP8, HEAD_SIZES, Launch
from farspan_kernels.shared_decode.work_list import (
    MAX_TILE_ROWS,
    MIN_SHARED_TOKENS,
    WorkList,
    workspace_size,
)
from farspan_kernels.sparse_prefill.chunks import BLOCK, Chunk

MIN_EAGER_TOKENS = 1 << 17
"""Where no graph hides our launches, the requests that we take must hold this much to pay."""

_FP8_NAMES = "fp8", "fp8_e4m3"


class SharedPrefixBackend(FlashAttentionBackend):
    @staticmethod
    def get_impl_cls() -> type["SharedPrefixAttention"]:
        return SharedPrefixAttention

    @staticmethod
    def get_builder_cls() -> type["SharedPrefixBuilder"]:
        return SharedPrefixBuilder


@dataclass(kw_only=True)
class Step(FlashAttentionMetadata):
    """Layers that are not covered read it as stock metadata of the whole batch."""

    rest: FlashAttentionMetadata
    work: WorkList | None
    launch: Launch | None
    chunks: dict[int, tuple[slice, Chunk]]
    threshold: float

    def alone(self, row: int, chunk: Chunk) -> FlashAttentionMetadata:
        starts = self.query_start_loc[row : row + 2]
        return replace(
            self.rest,
            num_actual_tokens=chunk.queries,
            max_query_len=chunk.queries,
            query_start_loc=starts - starts[0],
            max_seq_len=chunk.length,
            seq_lens=self.seq_lens[row : row + 1].clone(),
            block_table=self.block_table[row : row + 1].clone(),
            scheduler_metadata=None,
            max_num_splits=0,
        )


class SharedPrefixBuilder(FlashAttentionMetadataBuilder, PathBuilder):
    launch: Launch | None = None
    """Graphs keep the launch that they were captured with."""
    floors: Tensor | None = None
    """From which groups our decode is faster than stock, if that was timed."""

    def __init__(
        self,
        kv_cache_spec: AttentionSpec,
        layer_names: list[str],
        vllm_config: VllmConfig,
        device: torch.device,
    ) -> None:
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)
        layers = (vllm_config.compilation_config.static_forward_context[n] for n in layer_names)
        # A drafter's own builder stays stock, so that vLLM can fuse its steps into one graph.
        targets = [layer for layer in layers if not layer.is_draft_layer]
        covered = (layer for layer in targets if getattr(layer.impl, "paths", Paths()) != Paths())
        if (layer := next(covered, None)) is None:
            return
        self.activate(layer.impl.paths, layer)
        self.layers = len(targets)
        if self.paths.share:
            self.max_queries = max_decode_query_len(vllm_config)
            graph_size = vllm_config.compilation_config.max_cudagraph_capture_size or 0
            self.work = WorkList(
                max(vllm_config.scheduler_config.max_num_seqs, graph_size),  # with padding
                page_size=self.block_size,
                kv_heads=self.num_heads_kv,
                group_size=self.num_heads_q // self.num_heads_kv,
                max_queries=self.max_queries,
                device=device,
            )
            pinned = PIN_MEMORY and self.work.counts.is_cuda
            self._tokens_taken = torch.zeros(1, dtype=torch.int32, pin_memory=pinned)
        # Each of these would reuse a step's work with other pages or lengths.
        self.supports_update_block_table = False
        self.supports_draft_decode_metadata_update = False

    @classmethod
    def get_cudagraph_support(
        cls, vllm_config: VllmConfig, kv_cache_spec: KVCacheSpec
    ) -> AttentionCGSupport:
        """The host decides how a sparse chunk is run, so no graph may replay a prefill."""
        stock = super().get_cudagraph_support(vllm_config, kv_cache_spec)
        is_fp8 = getattr(kv_cache_spec, "dtype", None) == torch.uint8
        is_sparse = _paths(vllm_config).threshold is not None and not is_fp8
        if stock is AttentionCGSupport.ALWAYS and is_sparse:
            return AttentionCGSupport.UNIFORM_BATCH
        return stock

    def build(
        self,
        common_prefix_len: int,
        common_attn_metadata: CommonAttentionMetadata,
        fast_build: bool = False,
    ) -> FlashAttentionMetadata:
        return self.build_for(self.paths, common_attn_metadata, fast_build)

    def build_for(
        self, paths: Paths, common: CommonAttentionMetadata, fast_build: bool = False
    ) -> FlashAttentionMetadata:
        paths = paths if common.causal is True else Paths()
        work = self.work if paths.share and self._shares(common) else None
        chunks = paths.sparse_chunks(common)
        if not (work or chunks):
            return super().build(0, common, fast_build)

        lengths = work.stock_lengths[: common.num_reqs] if work else common.seq_lens.clone()
        for row in chunks:
            lengths[row].zero_()
        # FA3's scheduler divides by the batch's keys, so leave it one. We overwrite that result.
        lengths[:1].clamp_(min=1)
        rest = super().build(0, common.replace(seq_lens=lengths), fast_build)
        whole = vars(replace(rest, seq_lens=common.seq_lens, scheduler_metadata=None))
        threshold = paths.threshold or 0
        return Step(
            **whole, rest=rest, work=work, launch=self.launch, chunks=chunks, threshold=threshold
        )

    def count_shared(self) -> int:
        return int(self.work.taken)

    def _shares(self, common: CommonAttentionMetadata) -> bool:
        """Whether the layers are to launch our decode. If so, the step has been planned."""
        if not 1 < common.num_reqs <= self.work.max_requests:
            return False
        lengths = common.seq_lens_cpu_upper_bound
        if self.trials or self._may_be_replayed(common) or lengths is None:
            self._plan(common)
            return True
        queries = common.query_start_loc_cpu.diff()
        decodes = lengths[: len(queries)][queries <= self.max_queries]
        if len(decodes) < 2 or int(decodes.sum()) < MIN_EAGER_TOKENS:
            return False
        # Only the GPU knows what is shared. Rather than wait, go by the last count that arrived.
        pays = int(self._tokens_taken) >= MIN_EAGER_TOKENS
        self._plan(common)
        self._tokens_taken.copy_(self.work.counts[2:3], non_blocking=True)
        return pays

    def _may_be_replayed(self, common: CommonAttentionMetadata) -> bool:
        """This depends only on a graph's own sizes, so that its capture and its replays agree."""
        mode = self.compilation_config.cudagraph_mode
        graph_size = self.compilation_config.max_cudagraph_capture_size or 0
        return (
            mode.has_full_cudagraphs()
            and common.num_actual_tokens <= graph_size
            and (common.max_query_len <= self.max_queries or mode == CUDAGraphMode.FULL)
        )

    def _plan(self, common: CommonAttentionMetadata) -> None:
        from farspan_kernels.shared_decode.triton_planning import plan_step

        rows, floors = common.num_reqs, None if self.trials else self.floors
        table, starts = common.block_table_tensor[:rows], common.query_start_loc[: rows + 1]
        plan_step(self.work, table, common.seq_lens[:rows], starts, floors)


class SharedPrefixAttention(FlashAttentionImpl):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.paths = Paths()
        config = get_current_vllm_config_or_none()
        if config is None or not self._is_plain():
            return
        self.paths = _paths(config)
        if self.kv_cache_dtype in _FP8_NAMES:
            self.paths = replace(self.paths, threshold=None)
        elif self.paths != Paths() and not _is_models_dtype(self.kv_cache_dtype, config):
            self.paths = Paths()
        if max_decode_query_len(config) * self.num_queries_per_kv > MAX_TILE_ROWS:
            self.paths = replace(self.paths, share=False)
        if self.paths.threshold is not None:
            last = config.model_config.max_model_len // BLOCK
            tiles = config.scheduler_config.max_num_batched_tokens // BLOCK + 2
            self._most_tiles = range(max(last + 1 - tiles, 0), last + 1)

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
        stock, step, scales = super().forward, attn_metadata, (output_scale, output_block_scale)
        if step is None:
            self._reserve_memory(query)
        if self.paths == Paths() or not isinstance(step, Step):
            return stock(layer, query, key, value, kv_cache, step, output, *scales)

        from farspan_kernels.shared_decode.triton_attention import decode_attention
        from farspan_kernels.sparse_prefill import triton_attention as sparse

        stock(layer, query, key, value, kv_cache, step.rest, output, *scales)
        is_fp8 = self.kv_cache_dtype in _FP8_NAMES  # the layer has quantised the query too
        keys, values = cache = (kv_cache.view(FP8) if is_fp8 else kv_cache).chunk(2, dim=-1)
        if step.work:
            decode_attention(
                query,
                keys,
                values,
                step.work,
                self.scale,
                output=output,
                workspace=self._workspace(),
                launch=step.launch,
                descales=(layer._q_scale, layer._k_scale, layer._v_scale) if is_fp8 else None,
            )
        for row, (tokens, chunk) in step.chunks.items():
            own, result = query[tokens], output[tokens]
            if not attend_sparsely(sparse, own, cache, chunk, self.scale, step.threshold, result):
                stock(layer, own, key, value, kv_cache, step.alone(row, chunk), result)
        return output

    def _is_plain(self) -> bool:
        return (
            self.attn_type == AttentionType.DECODER
            and self.head_size in HEAD_SIZES
            and self.sliding_window == (-1, -1)
            and self.alibi_slopes is None
            and self.sinks is None
            and not self.logits_soft_cap
        )

    def _reserve_memory(self, query: Tensor) -> None:
        """In the run that measures the peak, before the KV cache is given the rest."""
        if self.paths.share:
            self._workspace()
        if self.paths.threshold is not None:
            from farspan_kernels.sparse_prefill.triton_attention import empty_selection

            empty_selection(query, self.num_kv_heads, self._most_tiles)

    def _workspace(self) -> Tensor:
        size = workspace_size(self.num_heads, self.head_size)
        return current_workspace_manager().get_simultaneous(((size,), torch.float32))[0]


def _is_models_dtype(name: str, config: VllmConfig) -> bool:
    return bool(kv_cache_dtype_str_to_dtype(name, config.model_config) == config.model_config.dtype)


def _paths(config: VllmConfig) -> Paths:
    model, parallel = config.model_config, config.parallel_config
    covered = (
        model is not None
        and model.dtype in DTYPES
        and model.max_model_len >= 2 * MIN_SHARED_TOKENS
        and not model.is_mm_prefix_lm
        and model.rswa_window is None
        and not config.cache_config.kv_sharing_fast_prefill
        and parallel.decode_context_parallel_size == 1
        and parallel.prefill_context_parallel_size == 1
        and not envs.VLLM_BATCH_INVARIANT  # grouping makes rounding depend on the batch
    )
    return Paths.of(config) if covered else Paths()
