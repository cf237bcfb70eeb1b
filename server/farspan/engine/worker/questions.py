"""What the API server may ask a worker, through the engine core."""

from typing import Any

from vllm.v1.worker.worker_base import WorkerBase

from farspan.engine.worker import paths
from farspan.engine.worker.proof import compare_kernels

_ANSWERS = {
    "running": paths.running,
    "drain_blocks": paths.drain,
    "count_shared": paths.count_shared,
    "compare_kernels": compare_kernels,
}


def extend() -> None:
    """`collective_rpc` calls a method of the worker by its name."""
    WorkerBase.farspan_answer = _answer  # type: ignore[attr-defined]


def _answer(_worker: WorkerBase, question: str) -> Any:
    return _ANSWERS[question]()
