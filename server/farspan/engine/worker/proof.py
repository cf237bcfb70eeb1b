"""In a worker: each path against stock attention, through the backend, on a layer's own shapes."""

from collections.abc import Callable

import torch

from farspan.engine.worker.paths import PathBuilder, Paths, on_trial, tally
from farspan.engine.worker.random_batch import RandomBatch
from farspan_kernels.launch import FP8
from farspan_kernels.sparse_prefill.chunks import BLOCK, DENSE_TOKENS, MIN_QUERIES

_SHARED_TOKENS = 2048


@torch.inference_mode()
@on_trial()
def compare_kernels() -> list[str]:
    faults = []
    for builder in list(PathBuilder.active):
        if builder.paths.share:
            faults.append(_decode_fault(builder, 4) or _decode_fault(builder, 2))
        if builder.paths.threshold is not None:
            faults.append(_sparse_fault(builder))
    return [fault for fault in faults if fault]


def _decode_fault(builder: PathBuilder, requests: int) -> str | None:
    """Two requests share two runs of pages, one shares the first run, and one shares nothing.

    The first two alone leave no request to stock attention.
    """
    page_size = builder.layer.kv_cache.shape[2]
    run = -(-_SHARED_TOKENS // page_size)
    runs = [(0, 1, 2), (0, 1, 3), (0, 4, 4), (5, 6, 6)]
    runs = runs[: min(requests, builder.vllm_config.scheduler_config.max_num_seqs)]
    table = torch.tensor(runs).repeat_interleave(run, dim=1) * run + torch.arange(run).repeat(3)
    whole = run * page_size
    lengths = [2 * whole + 37, 2 * whole + 300, whole + 70, whole + 5][: len(runs)]
    batch = RandomBatch(builder, table, lengths, [builder.max_queries] * len(runs))
    return _fault(batch, Paths(share=True), "shared-prefix decode", builder.count_shared)


def _sparse_fault(builder: PathBuilder) -> str | None:
    """Each earlier block repeats one token, so that its mean stands in for it exactly."""
    page_size, past = builder.layer.kv_cache.shape[2], 2 * DENSE_TOKENS
    table = torch.arange((past + MIN_QUERIES) // page_size + 1)[None]
    batch = RandomBatch(builder, table, [past + MIN_QUERIES], [MIN_QUERIES])
    pages, position = batch.common.block_table_tensor[0], torch.arange(past).to(batch.cache.device)
    first = position // BLOCK * BLOCK
    tokens = batch.cache[pages[first // page_size], :, first % page_size]
    batch.cache[pages[position // page_size], :, position % page_size] = tokens
    # Queries that are alike within a tile want the same few blocks.
    batch.query.lerp_(batch.query[::BLOCK].repeat_interleave(BLOCK, dim=0), 0.95)
    return _fault(batch, Paths(threshold=0.3), "sparse prefill", lambda: tally["dropped"])


def _fault(
    batch: RandomBatch, paths: Paths, name: str, count_work: Callable[[], int]
) -> str | None:
    stock, before = batch.attend(batch.plan(Paths())).to(torch.float32, copy=True), count_work()
    batch.output.fill_(torch.nan)
    error = float((batch.attend(batch.plan(paths)) - stock).abs().max())
    if count_work() == before:
        return f"{name} did not run on a batch that was made for it"
    if batch.query.dtype == FP8:  # FlashAttention rounds its weights to fp8, and we do not
        limit = float(stock.abs().max()) / 16
    else:  # outputs reach about 4, and each side rounds its weights and its result
        limit = max(12 * torch.finfo(batch.query.dtype).eps, 1e-3)
    if not error <= limit:
        return f"{name} differs from stock attention by {error:.3g} > {limit:.3g}"
    return None
