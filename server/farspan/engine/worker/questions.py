"""What the API server may ask a worker, through the engine core."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from vllm.v1.worker.worker_base import WorkerBase

from farspan.engine.worker import paths
from farspan.engine.worker.proof import compare_kernels

_ANSWERS: dict[str, Callable[[], Any]] = {
    "running": paths.running,
    "drain_blocks": paths.drain,
    "count_shared": paths.count_shared,
    "compare_kernels": compare_kernels,
    "begin_trial": paths.begin_trial,
    "end_trial": paths.end_trial,
    "timings": lambda: [asdict(timing) for timing in paths.timings.values()],
}


def extend() -> None:
    """`collective_rpc` calls a method of the worker by its name."""
    WorkerBase.farspan_answer = _answer  # type: ignore[attr-defined]


def _answer(worker: WorkerBase, question: str) -> Any:
    return _backends(worker) if question == "backends" else _ANSWERS[question]()


def _backends(worker: WorkerBase) -> list[str]:
    layers = worker.vllm_config.compilation_config.static_forward_context.values()
    backends: list[Any] = [getattr(layer, "attn_backend", None) for layer in layers]
    return sorted({backend.get_name() for backend in backends if hasattr(backend, "get_name")})
