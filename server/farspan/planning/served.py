"""Plans for a server that is running, from the pool that it really has."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import isclose
from typing import Any

from farspan.planning.contents import Counted
from farspan.planning.gpus import Gpu, find_gpu
from farspan.planning.memory.deployment import Deployment
from farspan.planning.models.sources import Checkpoint
from farspan.planning.options import Options
from farspan.planning.planner import chosen_gpu, describe, plan, shape_of
from farspan.planning.quantities import GIB
from farspan.planning.report.result import Plan

_RESIZES_POOL = (
    "tp",
    "pp",
    "dtype",
    "quantization",
    "weights_gib",
    "gpu_memory_utilization",
    "kv_pool_gib",
)


@dataclass(frozen=True)
class Served:
    checkpoint: Checkpoint
    options: Mapping[str, Any]
    """The planner's options that match the running engine."""
    device: str | None
    """The GPU's name. None on the CPU."""
    blocks: int
    concurrency: float
    """The maximum concurrency that the engine logged."""


def plan_served(
    served: Served, asked: Options, files: Counted | None, table: Sequence[Gpu]
) -> Plan:
    """Options that are not given keep the engine's values, unless another GPU is named."""
    running = Options(**served.options)
    gpu = find_gpu(served.device, table) if served.device else None
    if asked.gpu and chosen_gpu(asked, table) != gpu:
        elsewhere = asked.changed(context=asked.context or running.context)
        return plan(served.checkpoint, elsewhere, files=files, gpus=table)

    changes = {name: getattr(asked, name) for name in asked.model_fields_set}
    if changes.keys() & {"max_num_batched_tokens", "pp"}:
        changes.setdefault("in_flight_tokens", None)
    options = running.changed(**changes)
    if any(getattr(options, name) != getattr(running, name) for name in _RESIZES_POOL):
        return plan(served.checkpoint, options.changed(gpu=gpu), files=files, gpus=table)

    shape = shape_of(served.checkpoint, options)
    block_bytes = max(Deployment(shape, gpu, running).block_bytes)
    pool = {"kv_pool_gib": served.blocks * block_bytes / GIB}
    ours = Deployment(shape, gpu, running.changed(**pool)).concurrency(running.context or 1)
    deployment = Deployment(shape, gpu, options.changed(**pool))
    made = describe(served.checkpoint, deployment, files, table, "live")
    notes = []
    if not isclose(ours, served.concurrency):
        notes.append(
            f"The engine logged a concurrency of {served.concurrency:.2f} where the planner finds "
            f"{ours:.2f}: it runs with something that is not modelled, such as a draft model."
        )
    if running.context and made.context > running.context:
        notes.append(f"This server stops at {running.context:,} tokens until it is restarted.")
    return replace(made, notes=notes + made.notes)
