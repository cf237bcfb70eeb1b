"""Sparse prefill of a prompt's last chunk, with the selection and its wait for the device."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module

import torch

from farspan_bench.kernels import baselines
from farspan_bench.kernels.batches import HEAD_SIZE, SCALE, Batch, plant_topics
from farspan_bench.kernels.clock import milliseconds
from farspan_bench.kernels.rows import Row, relative_error
from farspan_kernels.launch import Launch
from farspan_kernels.sparse_prefill.chunks import BLOCK, Chunk
from farspan_kernels.sparse_prefill.reference import reference_attention

_THRESHOLD = 0.1
"""Far from any planted score, so that rounding decides no block."""


def measure(batch: Batch, has_fa3: bool, density: float, launch: Launch | None) -> Iterator[Row]:
    plant_topics(batch, density)
    timed = partial(milliseconds, device=batch.query.device)
    name = "torch" if batch.query.dtype == torch.float32 else "triton"
    version = import_module(f"farspan_kernels.sparse_prefill.{name}_attention")
    chunk = Chunk(batch.block_table[0], batch.length, batch.queries)
    given = batch.query, *batch.keys_and_values, chunk, SCALE
    output = torch.full_like(batch.query, torch.nan)
    attend = partial(version.attend, *given, output=output, **{"launch": launch} if launch else {})

    def select_and_attend() -> None:
        selection = version.select(*given, _THRESHOLD)
        selection.blocks(chunk)
        attend(selection)

    ms, selection = timed(select_and_attend), version.select(*given, _THRESHOLD)
    attend_ms, (kept, total) = timed(lambda: attend(selection)), selection.blocks(chunk)
    details = {"queries": batch.queries, "planted": density, "density": kept / total}
    details["selection_ms"] = timed(lambda: version.select(*given, _THRESHOLD))
    details["tflop_per_s"] = kept * 4 * BLOCK * BLOCK * HEAD_SIZE / attend_ms / 1e9

    # A sample, for the reference's memory: the last tile of the last head.
    keys, values = (cache[:, -1:] for cache in batch.keys_and_values)
    tile = batch.query[-BLOCK:, -1:], keys, values, replace(chunk, queries=BLOCK), SCALE
    error = relative_error(output[-BLOCK:, -1:], reference_attention(*tile, _THRESHOLD)[0])
    for name, baseline in baselines.available(batch, has_fa3).items():
        theirs = timed(baseline(batch))
        yield Row("sparse_prefill", batch.length, 1, name, ms, theirs, error, None, details)
