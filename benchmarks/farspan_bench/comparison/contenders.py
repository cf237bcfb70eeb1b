"""How each of the three servers is started."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from farspan.engine.launcher import launch
from farspan.errors import FarspanError
from farspan.settings import Settings
from farspan_bench.server import VLLM

ON_CPU = (
    "vLLM's wheel cannot run on a CPU alone. Here stock vLLM is vLLM with farspan's CPU platform "
    "and FARSPAN_KERNELS=stock, which is farspan's own per-request attention. "
    "These ratios say little about a GPU."
)
_TUNED = {
    "cuda": ("--max-model-len", "-1", "--long-prefill-token-threshold", "2048"),
    "cpu": ("--long-prefill-token-threshold", "256"),
}
_REFUSED = {
    **dict.fromkeys(("--host", "--port", "--uds"), "each server takes a free loopback port"),
    "--api-key": "flags go into the report. Set VLLM_API_KEY",
    "--hf-token": "flags go into the report. Set HF_TOKEN",
}


@dataclass(frozen=True)
class Contender:
    name: str
    module: str
    flags: Sequence[str]
    environment: dict[str, str]


def device() -> str:
    return str(launch.resolved(Settings(), launch.count_gpus()).device)


def contenders(
    device: str, home: Path, shared: Sequence[str], tuned: Sequence[str] | None, ours: Sequence[str]
) -> list[Contender]:
    """A later flag beats an earlier one. `home` keeps the runs out of the user's own state."""
    for flag in (*shared, *(tuned or ()), *ours):
        if reason := _REFUSED.get(name := flag.partition("=")[0].replace("_", "-")):
            raise FarspanError(f"drop {name}: {reason}")
    own = {"FARSPAN_HOME": str(home), "VLLM_NO_USAGE_STATS": "1"}
    if key := os.environ.get("FARSPAN_API_KEY"):
        own["VLLM_API_KEY"] = key
    settings = Settings(home=home).model_copy(update={"device": device, "kernels": "stock"})
    stock = launch.environment(settings, dict(os.environ)) | own
    stock["VLLM_PLUGINS"] = "farspan_cpu" if device == "cpu" else ""
    flags = "--host", "127.0.0.1", *shared
    return [
        Contender("stock", VLLM, flags, stock),
        Contender(
            "tuned", VLLM, (*_TUNED[device], *flags) if tuned is None else (*flags, *tuned), stock
        ),
        Contender("farspan", "farspan", (*flags, *ours), own),
    ]
