"""Scores the planner against start-up logs and prefill times that others have published.

`farspan bench planning FOLDER` reads `observed.json`, `latency.json` and `configs/`
there, and exits 1 if a target is missed. docs/planning.md describes the rows.
"""

import argparse
import json
import statistics
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from farspan.planning import Options as PlanOptions
from farspan.planning import Plan, PlanError, plan
from farspan.planning.memory.parallel import NODE_GPUS
from farspan.planning.quantities import GIB

Row = dict[str, Any]
_OLD_BLOCK_TOKENS = 16
_RENAMED = {
    "context": "max_model_len",
    "tp": "tensor_parallel",
    "pp": "pipeline_parallel",
    "dcp": "decode_context_parallel",
    "dtype": "model_dtype",
    "quantization": "runtime_quantization",
    "in_flight_tokens": "max_num_batched_tokens",
}
_SAME = (
    "gpu",
    "kv_dtype",
    "block_size",
    "max_num_batched_tokens",
    "prefix_caching",
    "speculative_tokens",
)


@dataclass(frozen=True)
class Score:
    name: str
    errors: list[tuple[str, float]]
    """Each row's name, and its planned figure over its observed one, less 1."""
    target: float | None = None
    on_average: bool = False

    @property
    def mean(self) -> float:
        return statistics.fmean(abs(error) for _, error in self.errors)

    @property
    def worst(self) -> float:
        return max(abs(error) for _, error in self.errors)

    @property
    def met(self) -> bool:
        return self.target is None or (self.mean if self.on_average else self.worst) <= self.target

    def __str__(self) -> str:
        line = f"{self.name}: {len(self.errors)} rows, mean {self.mean:.2%}, worst {self.worst:.2%}"
        if self.target is not None:
            scope = "on average" if self.on_average else "for each"
            line += f"; target {self.target:.0%} {scope}: {'met' if self.met else 'MISSED'}"
        return "\n".join([line, *(f"  {error:+8.2%}  {name}" for name, error in self.errors)])


@dataclass(frozen=True)
class Options:
    folder: Path


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, help="with observed.json, latency.json and configs/")


def run(options: Options) -> Iterator[Score]:
    folder = options.folder
    logs, times = (json.loads((folder / f"{n}.json").read_bytes()) for n in ("observed", "latency"))
    configs = folder / "configs"
    found = [*_from_pool(configs, logs), *_from_config(configs, logs), *_prefill(configs, times)]
    yield from (score for score in found if score.errors)


def _as_logged(configs: Path, log: Row, **more: Any) -> Plan:
    """The logs' releases had smaller blocks and no state checkpoints, and billed no graphs."""
    given = {name: log.get(_RENAMED.get(name, name)) for name in (*_RENAMED, *_SAME)}
    old: Row = {"block_size": _OLD_BLOCK_TOKENS, "state_checkpoints": False, "cuda_graphs": False}
    old["kernels"] = "stock"  # they are vLLM's logs, so no scratch of ours is in them
    values = old | {name: value for name, value in given.items() if value is not None} | more
    return plan(configs / log["config"], PlanOptions(**values))


def _name(log: Row) -> str:
    sizes = (
        f"{key} {log[_RENAMED[key]]}"
        for key in ("tp", "pp", "dcp")
        if (log.get(_RENAMED[key]) or 1) > 1
    )
    model = log.get("model") or Path(log["config"]).stem
    return ", ".join([model, f"{log.get('max_model_len')} tokens", *sizes])


def _from_pool(configs: Path, logs: list[Row]) -> Iterator[Score]:
    concurrency, others = [], []
    for log in logs:
        if pool := log.get("kv_available_min_worker_gib") or log.get("kv_available_gib"):
            made = _as_logged(configs, log, kv_pool_gib=pool)
            if logged := log.get("max_concurrency"):
                concurrency.append((_name(log), made.max_concurrency / logged - 1))
            elif needed := log.get("kv_needed_gib"):
                others.append((_name(log), made.kv_bytes_per_request / GIB / needed - 1))
            elif logged := log.get("kv_tokens"):
                others.append((_name(log), made.capacity.kv_tokens / logged - 1))
    yield Score("concurrency, given the logged pool", concurrency, 0.01)
    yield Score("tokens or bytes needed, where no concurrency was logged", others)


def _from_config(configs: Path, logs: list[Row]) -> Iterator[Score]:
    """Logs of the very checkpoint that the config is from. The others show how far it carries."""
    errors: dict[tuple[str, bool], list[tuple[str, float]]] = {}
    for log in logs:
        exact = log["config_match"] == "exact"
        stem = Path(log["config"]).stem.replace("--", "/")
        sibling = (log.get("model") or stem).startswith(stem)
        if not (log.get("gpu") and log.get("gpu_memory_utilization") and (exact or sibling)):
            continue
        made = _as_logged(configs, log, gpu_memory_utilization=log["gpu_memory_utilization"])
        pool = log.get("kv_available_min_worker_gib") or log.get("kv_available_gib")
        for name, planned, logged in (
            ("weights", made.memory.weights_bytes / GIB, log.get("weights_gib")),
            ("pool", made.memory.pool_bytes / GIB, pool),
            ("concurrency", made.max_concurrency, log.get("max_concurrency")),
        ):
            if logged:
                errors.setdefault((name, exact), []).append((_name(log), planned / logged - 1))
    for name, target in ("weights", 0.02), ("pool", 0.05), ("concurrency", 0.05):
        yield Score(
            f"{name}, from the config", errors.get((name, True), []), target, name != "weights"
        )
        yield Score(f"{name}, from a sibling's config", errors.get((name, False), []))


def _prefill(configs: Path, times: list[Row]) -> Iterator[Score]:
    dense: list[tuple[str, float]] = []
    others: list[tuple[str, float]] = []
    for row in times:
        if not row.get("config") or row["gpus"] > NODE_GPUS:
            continue
        gpu = row["gpu"].partition(" (")[0]
        try:
            made = plan(
                configs / row["config"],
                PlanOptions(gpu=gpu, tp=row["gpus"], context=row["input_tokens"]),
            )
        except PlanError as error:
            print(f"left out: {error}", file=sys.stderr)
            continue
        name = (
            f"{row['model']}, {row['input_tokens']} tokens, {row['gpus']} x {gpu}, {row['engine']}"
        )
        scored = name, (made.ttft_seconds or 0) / row["seconds"] - 1
        (dense if set(made.model.layers) <= {"MHA", "GQA"} else others).append(scored)
    yield Score("prefill time, dense models on one node", dense, 0.15)
    yield Score("prefill time, other models on one node", others)
