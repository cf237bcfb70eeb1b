"""Sets each builder by its timing, before vLLM captures the graphs that freeze the choice.

Attention needs no other worker, so each worker times its own GPU and decides for itself.
"""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from vllm.logger import init_logger
from vllm.v1.worker.worker_base import WorkerWrapperBase

from farspan.engine.verdicts import Timing, Verdict
from farspan.engine.worker.paths import PathBuilder, on_trial, timings
from farspan.settings import process_settings
from farspan_kernels.launch import Launch
from farspan_kernels.shared_decode.work_list import floor_table

logger = init_logger("vllm.farspan")

_SECONDS = 45
"""No trial starts later, which leaves the last one time to compile within a minute."""


def extend() -> None:
    """The wrapper hands the worker each call for which it has no method of its own."""
    WorkerWrapperBase.compile_or_warm_up_model = _warm_up  # type: ignore[attr-defined]


def _warm_up(wrapper: Any) -> Any:
    """With no proof there is no verdict, and no timing."""
    worker = wrapper.worker
    if verdict := process_settings().verdict:  # a forked engine loads no plugin again
        tune(f"{worker.vllm_config.parallel_config.data_parallel_index}.{worker.rank}", verdict)
    with on_trial():  # so that the warm-up compiles our kernels, with or without graphs
        return worker.compile_or_warm_up_model()


def tune(worker: str, file: Path) -> None:
    verdict, deadline = Verdict.read(file), time.monotonic() + _SECONDS
    for timing in verdict.timings if verdict else ():
        if timing.worker == worker and not timing.fault:
            timings[timing.shape] = timing
    builders: list[Any] = [builder for builder in PathBuilder.active if builder.paths.share]
    for builder in sorted(builders, key=_shape):
        if (shape := _shape(builder)) not in timings:
            file.unlink(missing_ok=True)  # unproven again, so a crash from here on relaunches
            timings[shape] = _timed(builder, Timing(worker, shape, "failed"), deadline)
        timing = timings[shape]
        if timing.launch and timing.floors:
            builder.launch = Launch(*timing.launch)
            builder.floors = floor_table(timing.floors, builder.device)
        else:
            builder.paths = replace(builder.paths, share=False)


def _shape(builder: Any) -> str:
    heads = f"{builder.num_heads_q}x{builder.num_heads_kv}x{builder.headdim}"
    return f"{heads} {builder.layer.kv_cache_dtype} {builder.block_size}"


def _timed(builder: Any, untimed: Timing, deadline: float) -> Timing:
    try:
        from farspan.engine.worker.cuda.timing import time_decode  # only a worker needs Triton

        timing = time_decode(builder, untimed, deadline)
    except Exception as error:
        logger.debug("The timing of attention failed", exc_info=True)
        reason = str(error).partition("\n")[0]
        timing = replace(untimed, fault=f"{type(error).__name__}: {reason}")
    torch.accelerator.empty_cache()
    return timing
