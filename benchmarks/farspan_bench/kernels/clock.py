"""Times a call, and the memory that bounds it."""

import statistics
import timeit
from collections.abc import Callable

import torch


def milliseconds(call: Callable[[], object], device: torch.device, *, graph: bool = False) -> float:
    """The median after a warm-up. On a GPU each run finds the L2 cache cold, as a layer does."""
    call()
    if device.type != "cuda":
        return statistics.median(timeit.repeat(call, number=1, repeat=3)) * 1000
    from triton.testing import do_bench

    if graph:
        captured = torch.cuda.CUDAGraph()
        with torch.cuda.graph(captured):
            call()
        call = captured.replay
    return float(do_bench(call, rep=300, return_mode="median"))


def gigabytes_per_second(device: torch.device) -> float:
    """Memory bandwidth: the faster of a read and a copy."""
    source = torch.ones(1 << (29 if device.type == "cuda" else 26), device=device)
    target = torch.empty_like(source)
    least = min(
        milliseconds(source.sum, device), milliseconds(lambda: target.copy_(source), device) / 2
    )
    return source.nbytes / least / 1e6
