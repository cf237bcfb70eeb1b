"""Times shared-prefix decode against stock attention, and finds where it wins."""

import math
import statistics
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from triton.runtime.errors import OutOfResources

from farspan.engine.verdicts import Timing
from farspan.engine.worker.cuda import clock
from farspan.engine.worker.cuda.attention import SharedPrefixBuilder
from farspan.engine.worker.paths import Paths, on_trial
from farspan.engine.worker.random_batch import RandomBatch
from farspan_kernels.launch import Launch, gpu_of
from farspan_kernels.shared_decode.triton_attention import launches_to_time

_PREFIXES = 512, 2048, 8192, 32768, 131072
_GROUPS = 2, 4, 8, 32
_UNSHARED_TOKENS = 32768
"""Of all requests together, in the case that shares nothing."""
_MIN_SPEEDUP = 1.05
_MAX_SPREAD = 0.2
"""Between the quartiles of a typical case's samples, as a share of their median."""


class Case(NamedTuple):
    requests: int
    shared_tokens: int


_Quartiles = Mapping[Case, Sequence[float]]


@torch.inference_mode()
@on_trial()
def time_decode(builder: SharedPrefixBuilder, untimed: Timing, deadline: float) -> Timing:
    """Launches that are not through by `deadline`, on the monotonic clock, are left out."""
    work, cases = builder.work, _cases(builder)
    if not any(case.shared_tokens for case in cases):
        raise MemoryError("too little GPU memory is free beside the KV pool")
    stock = _measure(builder, cases, None, deadline)
    ours: dict[Launch, _Quartiles] = {}
    for launch in launches_to_time(gpu_of(builder.device), builder.headdim, work.tile_rows):
        with suppress(OutOfResources, TimeoutError):
            ours[launch] = _measure(builder, cases, launch, deadline)
    if not ours:
        raise TimeoutError("no launch could be timed")
    return _judge(untimed, stock, ours)


def _cases(builder: SharedPrefixBuilder) -> list[Case]:
    """Those that the engine can meet, and that fit in half of the free memory."""
    config, cache = builder.vllm_config, builder.layer.kv_cache
    groups = {min(requests, config.scheduler_config.max_num_seqs) for requests in _GROUPS}
    prefixes = {min(tokens, config.model_config.max_model_len // 2) for tokens in _PREFIXES}
    cases = [Case(requests, tokens) for requests in sorted(groups) for tokens in sorted(prefixes)]
    cases.append(Case(min(8, max(groups)), 0))
    page_bytes = 3 * math.prod(cache.shape[1:])  # an fp8 page is drawn in 16 bits first
    torch.accelerator.empty_cache()
    room = torch.accelerator.get_memory_info()[0] // 2 // page_bytes
    return [case for case in cases if _table(case, cache.shape[2]).max() < room]


def _table(case: Case, page_size: int) -> torch.Tensor:
    """The requests' own tokens, all together, are as many as those that they share."""
    shared = math.ceil(case.shared_tokens / page_size)
    own = math.ceil((case.shared_tokens or _UNSHARED_TOKENS) / case.requests / page_size)
    table = torch.arange(shared + own).repeat(case.requests, 1)
    table[:, shared:] += own * torch.arange(case.requests)[:, None]
    return table


def _measure(
    builder: SharedPrefixBuilder, cases: Sequence[Case], launch: Launch | None, deadline: float
) -> _Quartiles:
    builder.launch, quartiles = launch, {}
    for case in cases:
        if time.monotonic() > deadline:
            raise TimeoutError("it ran out of time")
        quartiles[case] = statistics.quantiles(_samples(builder, case, launch))
    return quartiles


def _samples(builder: SharedPrefixBuilder, case: Case, launch: Launch | None) -> list[float]:
    page_size, queries = builder.layer.kv_cache.shape[2], builder.max_queries
    table = _table(case, page_size)
    lengths = [table.shape[1] * page_size] * case.requests
    batch = RandomBatch(builder, table, lengths, [queries] * case.requests)
    plan = partial(batch.plan, Paths(share=launch is not None))
    return clock.seconds(clock.Trial(*case, launch, builder.layers), plan, batch.attend)


def _judge(untimed: Timing, stock: _Quartiles, ours: Mapping[Launch, _Quartiles]) -> Timing:
    every = [quartiles for timed in (stock, *ours.values()) for quartiles in timed.values()]
    spread = statistics.median((high - low) / median for low, median, high in every)
    if not spread <= _MAX_SPREAD:
        fault = f"its samples spread by {spread:.0%} > {_MAX_SPREAD:.0%}"
        return replace(untimed, outcome="noisy", fault=fault)

    # Stock's fast quartile against our slow one, so that noise makes no win.
    speedups = {
        launch: {case: stock[case][0] / timed[case][2] for case in stock}
        for launch, timed in ours.items()
    }
    launch = max(speedups, key=lambda launch: _gain(speedups[launch]))
    wins = _wins(speedups[launch])
    return replace(
        untimed,
        outcome="won" if wins else "lost",
        launch=(launch.tile_keys, launch.warps, launch.stages),
        floors=tuple(c for c in wins if not any(c != win and _covers(win, c) for win in wins)),
        speedups=tuple((*case, round(speedup, 2)) for case, speedup in speedups[launch].items()),
    )


def _wins(speedups: Mapping[Case, float]) -> list[Case]:
    """A floor admits all that is larger, so a case wins only if each larger one does too."""
    losses = [case for case, speedup in speedups.items() if not speedup >= _MIN_SPEEDUP]
    shared = (case for case in speedups if case.shared_tokens)
    return [case for case in shared if not any(_covers(case, loss) for loss in losses)]


def _gain(speedups: Mapping[Case, float]) -> float:
    return math.prod(speedups[case] for case in _wins(speedups))


def _covers(floor: Case, case: Case) -> bool:
    return floor.requests <= case.requests and floor.shared_tokens <= case.shared_tokens
