"""A step in a layer's own shapes, for the proof and the timing. It leaves the KV pool alone."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from vllm.utils.math_utils import cdiv, round_up
from vllm.v1.attention.backend import CommonAttentionMetadata

from farspan.engine.worker.paths import PathBuilder, Paths
from farspan_kernels.launch import FP8

_SCORE_SPREAD = 3
"""The spread of attention scores. With flat ones, a wrong page would not change the output."""


class RandomBatch:
    """Random queries, and a random cache of its own in the layout of the engine's."""

    def __init__(
        self, builder: PathBuilder, table: Tensor, lengths: Sequence[int], queries: Sequence[int]
    ) -> None:
        self._builder, layer, model = builder, builder.layer, builder.vllm_config.model_config
        real, impl = layer.kv_cache, layer.impl
        is_fp8 = real.element_size() == 1
        like = {"dtype": model.dtype if is_fp8 else real.dtype, "device": real.device}
        generator = torch.Generator(real.device).manual_seed(0)
        pages = int(table.max()) + 1
        order = sorted(range(real.ndim), key=lambda axis: -real.stride(axis))
        self.cache = torch.empty_permuted((pages, *real.shape[1:]), order, **like)
        self.cache.normal_(generator=generator)
        spread = _SCORE_SPREAD / (impl.scale * impl.head_size**0.5)
        self.query = torch.empty(sum(queries), impl.num_heads, impl.head_size, **like)
        self.query.normal_(std=spread, generator=generator)
        self.output = torch.full_like(self.query, torch.nan)
        if is_fp8:
            keys, values = self.cache.chunk(2, dim=-1)
            _divide(
                self.query.view(sum(queries), real.shape[1], -1, impl.head_size), layer._q_scale
            )
            _divide(keys, layer._k_scale)
            _divide(values, layer._v_scale)
            self.query, self.cache = self.query.to(FP8), self.cache.to(FP8).view(real.dtype)

        # As in a graph, the table and the bound on the lengths cover the whole window.
        longest = max(model.max_model_len, *lengths)
        width = round_up(max(cdiv(longest, real.shape[2]), table.shape[1]), 16)
        shuffled = torch.randperm(pages, generator=generator, device=real.device)
        starts = torch.tensor([0, *queries]).cumsum(0).int()
        host_lengths = torch.tensor(lengths, dtype=torch.int32)
        self.common = CommonAttentionMetadata(
            query_start_loc=starts.to(real.device),
            query_start_loc_cpu=starts,
            seq_lens=host_lengths.to(real.device),
            seq_lens_cpu_upper_bound=host_lengths,
            num_reqs=len(lengths),
            num_actual_tokens=sum(queries),
            max_query_len=max(queries),
            max_seq_len=longest,
            block_table_tensor=pad(shuffled[table].int(), (0, width - table.shape[1])),
            slot_mapping=torch.full((sum(queries),), -1, device=real.device),
        )

    def plan(self, paths: Paths) -> Any:
        """What a step does once. The builder's next plan overwrites it."""
        return self._builder.build_for(paths, self.common)

    def attend(self, step: Any) -> Tensor:
        """What each layer does, into `output`."""
        layer = self._builder.layer
        layer.impl.forward(layer, self.query, None, None, self.cache, step, self.output)
        return self.output


def _divide(tensor: Tensor, scale: Tensor) -> None:
    """Bring [any, kv_heads, any, head_size] into fp8's range, by one scale or one for each head."""
    top = torch.finfo(FP8).max
    tensor.div_(scale.view(-1, 1, 1)).clamp_(-top, top)
