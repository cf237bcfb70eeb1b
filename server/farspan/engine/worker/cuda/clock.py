"""The one clock of the start-up timing. Tests replace `seconds`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from farspan_kernels.launch import Launch

_SAMPLES = 15


@dataclass(frozen=True)
class Trial:
    requests: int
    shared_tokens: int
    launch: Launch | None
    """None for stock attention."""
    layers: int
    """Those that one plan serves."""


def seconds(trial: Trial, plan: Callable[[], Any], attend: Callable[[Any], Any]) -> list[float]:
    """Samples of the time that one layer takes, with its share of the step's planning."""
    planning = _replays(plan)
    step = plan()
    attending = _replays(lambda: attend(step))
    return [own + planned / trial.layers for own, planned in zip(attending, planning, strict=True)]


def _replays(call: Callable[[], object]) -> list[float]:
    """Each replays a CUDA graph, and finds the L2 cache cold, as a layer does."""
    cuda: Any = torch.cuda  # its events have no types
    call()  # compiles
    graph = cuda.CUDAGraph()
    with cuda.graph(graph, capture_error_mode="thread_local"):  # vLLM has other threads
        call()
    graph.replay()
    cache_bytes = cuda.get_device_properties(cuda.current_device()).L2_cache_size
    filler = torch.empty(2 * cache_bytes, dtype=torch.int8, device="cuda")
    events = [[cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(_SAMPLES)]
    for start, end in events:
        for _ in range(4):  # this also keeps the GPU busy until the host has queued the replay
            filler.zero_()
        start.record()
        graph.replay()
        end.record()
    cuda.synchronize()
    return [start.elapsed_time(end) / 1000 for start, end in events]
