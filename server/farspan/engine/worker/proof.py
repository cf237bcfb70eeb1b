"""In a worker: each path against stock attention, through the backend, on a layer's own shapes."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from vllm.v1.attention.backend import CommonAttentionMetadata

from farspan.engine.worker.paths import PathBuilder, Paths, tally
from farspan_kernels.sparse_prefill.chunks import BLOCK, DENSE_TOKENS, MIN_QUERIES

_SHARED_TOKENS = 2048
_SCORE_SPREAD = 3
"""The spread of attention scores. With flat ones, a wrong page would not change the output."""


@torch.inference_mode()
def compare_kernels() -> list[str]:
    faults = []
    for builder in list(PathBuilder.active):
        if builder.paths.share:
            faults.append(_decode_fault(builder))
        if builder.paths.threshold is not None:
            faults.append(_sparse_fault(builder))
    return [fault for fault in faults if fault]


def _decode_fault(builder: PathBuilder) -> str | None:
    """Two requests share two runs of pages, one shares the first run, and one shares nothing."""
    page_size = builder.layer.kv_cache.shape[2]
    run = -(-_SHARED_TOKENS // page_size)
    runs = [(0, 1, 2), (0, 1, 3), (0, 4, 4), (5, 6, 6)]
    runs = runs[: builder.vllm_config.scheduler_config.max_num_seqs]
    table = torch.tensor(runs).repeat_interleave(run, dim=1) * run + torch.arange(run).repeat(3)
    whole = run * page_size
    lengths = [2 * whole + 37, 2 * whole + 300, whole + 70, whole + 5][: len(runs)]
    batch = _Batch(builder, table, lengths, [builder.max_queries] * len(runs))
    return batch.fault(Paths(share=True), "shared-prefix decode", builder.count_shared)


def _sparse_fault(builder: PathBuilder) -> str | None:
    """Each earlier block repeats one token, so that its mean stands in for it exactly."""
    page_size, past = builder.layer.kv_cache.shape[2], 2 * DENSE_TOKENS
    table = torch.arange((past + MIN_QUERIES) // page_size + 1)[None]
    batch = _Batch(builder, table, [past + MIN_QUERIES], [MIN_QUERIES])
    pages, position = batch.common.block_table_tensor[0], torch.arange(past).to(batch.cache.device)
    first = position // BLOCK * BLOCK
    tokens = batch.cache[pages[first // page_size], :, first % page_size]
    batch.cache[pages[position // page_size], :, position % page_size] = tokens
    # Queries that are alike within a tile want the same few blocks.
    batch.query.lerp_(batch.query[::BLOCK].repeat_interleave(BLOCK, dim=0), 0.95)
    return batch.fault(Paths(threshold=0.3), "sparse prefill", lambda: tally["dropped"])


class _Batch:
    """Random queries, and a random cache of its own in the layout of the engine's."""

    def __init__(
        self, builder: PathBuilder, table: Tensor, lengths: Sequence[int], queries: Sequence[int]
    ) -> None:
        self._builder, real, impl = builder, builder.layer.kv_cache, builder.layer.impl
        like = {"dtype": real.dtype, "device": real.device}
        generator = torch.Generator(real.device).manual_seed(0)
        pages = int(table.max()) + 1
        order = sorted(range(real.ndim), key=lambda axis: -real.stride(axis))
        self.cache = torch.empty_permuted((pages, *real.shape[1:]), order, **like)
        self.cache.normal_(generator=generator)
        spread = _SCORE_SPREAD / (impl.scale * impl.head_size**0.5)
        self.query = torch.empty(sum(queries), impl.num_heads, impl.head_size, **like)
        self.query.normal_(std=spread, generator=generator)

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
            max_seq_len=max(lengths),
            block_table_tensor=shuffled[table].int(),
            slot_mapping=torch.full((sum(queries),), -1, device=real.device),
        )

    def fault(self, paths: Paths, name: str, count_work: Callable[[], int]) -> str | None:
        stock, before = self._attend(Paths()), count_work()
        error = float((self._attend(paths) - stock).abs().max())
        if count_work() == before:
            return f"{name} did not run on a batch that was made for it"
        # Outputs reach about 4, and each side rounds its weights and its result.
        limit = max(12 * torch.finfo(self.query.dtype).eps, 1e-3)
        if not error <= limit:
            return f"{name} differs from stock attention by {error:.3g} > {limit:.3g}"
        return None

    def _attend(self, paths: Paths) -> Tensor:
        layer, output = self._builder.layer, torch.full_like(self.query, torch.nan)
        step = self._builder.build_for(paths, self.common)
        layer.impl.forward(layer, self.query, None, None, self.cache, step, output)
        return output.float()
