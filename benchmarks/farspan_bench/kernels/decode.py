"""Shared-prefix decode, as the backend runs it: stock attention on the rest, then our kernels."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from farspan_bench.kernels import baselines
from farspan_bench.kernels.batches import (
    HEAD_SIZE,
    HEADS,
    KV_HEADS,
    LAYERS,
    PAGE_SIZE,
    SCALE,
    Batch,
)
from farspan_bench.kernels.clock import milliseconds
from farspan_bench.kernels.rows import Row, relative_error
from farspan_kernels.launch import Launch
from farspan_kernels.shared_decode.reference import reference_attention
from farspan_kernels.shared_decode.torch_attention import paged_attention
from farspan_kernels.shared_decode.torch_plan import plan_attention
from farspan_kernels.shared_decode.work_list import WorkList, workspace_size

_GROUP_SIZE = HEADS // KV_HEADS


def measure(batch: Batch, has_fa3: bool, ceiling: float, launch: Launch | None) -> Iterator[Row]:
    timed = partial(milliseconds, device=batch.query.device, graph=True)
    on_cpu = batch.query.dtype == torch.float32
    plan, attend = _with_torch(batch) if on_cpu else _with_triton(batch, has_fa3, launch)
    # A sample, for the reference's memory: the last two requests, and the last KV head.
    sample = slice(-2, None), slice(-_GROUP_SIZE, None)
    keys, values = (cache[:, -1:] for cache in batch.keys_and_values)
    tables = batch.block_table[-2:], batch.lengths[-2:]
    expected = reference_attention(batch.query[sample], keys, values, *tables, [1, 1], SCALE)

    # With nothing shared and no FA3, the baseline itself stands in for stock attention.
    is_whole = on_cpu or has_fa3 or batch.shared
    error = relative_error(attend()[sample], expected) if is_whole else None
    plan_ms, own = timed(plan), batch.length - batch.shared
    needed = (batch.shared + batch.requests * own) * batch.cache[0].nbytes / PAGE_SIZE
    for name, baseline in baselines.available(batch, has_fa3).items():
        theirs = baseline(batch)
        ms = timed(attend if is_whole else partial(_both, theirs, attend)) + plan_ms / LAYERS
        output, speed = theirs(), needed / ms / 1e6
        details = {"own_tokens": own, "plan_ms": plan_ms, "gb_per_s": speed}
        yield Row(
            "shared_decode",
            batch.shared,
            batch.requests,
            name,
            ms,
            timed(theirs),
            error,
            None if output is None else relative_error(output[sample], expected),
            details | {"share_of_ceiling": speed / ceiling},
        )


def _both(first: Callable[[], object], second: Callable[[], object]) -> None:
    first()
    second()


def _with_torch(batch: Batch) -> tuple[Callable[[], object], Callable[[], Tensor]]:
    sizes = batch.block_table, batch.lengths, [1] * batch.requests
    plan = partial(plan_attention, *sizes, page_size=PAGE_SIZE, group_size=_GROUP_SIZE)
    keys, values = batch.keys_and_values
    return plan, partial(paged_attention, batch.query, keys, values, plan(), SCALE)


def _with_triton(
    batch: Batch, has_fa3: bool, launch: Launch | None
) -> tuple[Callable[[], object], Callable[[], Tensor]]:
    from farspan_kernels.shared_decode.triton_attention import decode_attention
    from farspan_kernels.shared_decode.triton_planning import plan_step

    device, output = batch.query.device, torch.full_like(batch.query, torch.nan)
    work = WorkList(
        1024, page_size=PAGE_SIZE, kv_heads=KV_HEADS, group_size=_GROUP_SIZE, device=device
    )

    def plan() -> None:
        plan_step(work, batch.block_table, batch.lengths, batch.query_starts)
        work.stock_lengths[:1].clamp_(min=1)  # FA3's scheduler divides by the batch's keys

    plan()
    rest = baselines.fa3(batch, work.stock_lengths[: batch.requests], output) if has_fa3 else None
    scratch = torch.empty(workspace_size(HEADS, HEAD_SIZE), device=device)
    keys, values = batch.keys_and_values

    def attend() -> Tensor:
        if rest:
            rest()
        decode_attention(
            batch.query, keys, values, work, SCALE, output=output, workspace=scratch, launch=launch
        )
        return output

    return plan, attend
