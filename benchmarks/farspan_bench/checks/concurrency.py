"""What farspan's own work adds at 64 concurrent streams, against vLLM without its routes."""

import asyncio
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import httpx
import psutil

from farspan.engine.launcher.launch import count_gpus, environment, resolved
from farspan.settings import Settings
from farspan_bench.checks.options import Options
from farspan_bench.checks.ratio import Ratio
from farspan_bench.inputs import workloads
from farspan_bench.server import VLLM, Server, serving

STREAMS = 64
ANSWER_TOKENS = 32
ROUNDS = 3
_FLAGS = "--host", "127.0.0.1", "--max-model-len", "4096", "--api-key", "key"


def run(options: Options) -> Iterator[Ratio]:
    """Both servers have the same attention. They take turns, twice."""
    samples: dict[str, list[tuple[float, float]]] = {"farspan": [], VLLM: []}
    with tempfile.TemporaryDirectory() as home:
        settings = resolved(Settings(home=Path(home), scheduling="stock"), count_gpus())
        bare = environment(settings, {}) | {"VLLM_PLUGINS": "farspan_cpu,farspan_attention"}
        for module in (*samples, *reversed(samples)):
            given = {"FARSPAN_HOME": home} if module == "farspan" else bare
            with serving(options.model, *_FLAGS, environment=given, module=module) as server:
                asyncio.run(_round(server, options.model))
                samples[module] += (
                    asyncio.run(_round(server, options.model)) for _ in range(ROUNDS)
                )
    (ours, our_cpu), (stock, stock_cpu) = (
        map(statistics.median, zip(*rounds, strict=True)) for rounds in samples.values()
    )
    name = f"{STREAMS} streams"
    yield Ratio(f"{name}, request time", "s", ours, stock, "vLLM alone", at_most=1.05)
    yield Ratio(f"{name}, API server's CPU a request", "ms", our_cpu, stock_cpu, "vLLM alone")


async def _round(server: Server, model: str) -> tuple[float, float]:
    """The mean seconds of a request, and the milliseconds that the API server computed for each."""
    history = workloads.messages(workloads.steps(0, 1500, 500))

    async def stream(client: httpx.AsyncClient, number: int) -> float:
        messages = [*history, {"role": "user", "content": f"Describe part {number}."}]
        options = {"max_tokens": ANSWER_TOKENS, "ignore_eos": True, "temperature": 0}
        body = {"model": model, "messages": messages, "stream": True, **options}
        start = time.perf_counter()
        (await client.post("/v1/chat/completions", json=body)).raise_for_status()
        return time.perf_counter() - start

    process, headers = psutil.Process(server.pid), {"authorization": "Bearer key"}
    async with httpx.AsyncClient(base_url=server.url, headers=headers, timeout=None) as client:
        before = sum(process.cpu_times()[:2])
        seconds = await asyncio.gather(*(stream(client, number) for number in range(STREAMS)))
    return statistics.mean(seconds), (sum(process.cpu_times()[:2]) - before) * 1000 / STREAMS
