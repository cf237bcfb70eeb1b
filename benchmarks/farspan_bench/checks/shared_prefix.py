"""Decode speed of 8 requests on one 8K prefix, over HTTP: `--kernels exact` against stock."""

import random
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import httpx

from farspan.engine.launcher.launch import count_gpus
from farspan_bench.checks.options import Options
from farspan_bench.checks.ratio import Ratio
from farspan_bench.inputs.workloads import text
from farspan_bench.server import serving

PREFIX_TOKENS = 8192
REQUESTS = 8
ANSWER_TOKENS = 64
ROUNDS = 3


def run(options: Options) -> Iterator[Ratio]:
    stock, exact = (_tokens_per_second(options.model, kernels) for kernels in ("stock", "exact"))
    baseline = "vLLM's attention" if count_gpus() else "farspan's per-request CPU attention"
    yield Ratio("8 requests on a shared 8K prefix", "tokens/s", exact, stock, baseline, at_least=2)


def _tokens_per_second(model: str, kernels: str) -> float:
    with (
        serving(model, "--kernels", kernels, "--max-model-len", "16384") as server,
        httpx.Client(base_url=server.url, timeout=None) as client,
        ThreadPoolExecutor(REQUESTS) as threads,
    ):
        document = text(random.Random(0), 8 * PREFIX_TOKENS)
        ids = client.post("/tokenize", json={"prompt": document}).json()["tokens"]

        def complete(number: int, tokens: int = ANSWER_TOKENS) -> int:
            own = ids[PREFIX_TOKENS + 8 * number :][:8]
            options = {"max_tokens": tokens, "temperature": 0, "ignore_eos": True}
            request = {"prompt": ids[:PREFIX_TOKENS] + own, **options}
            reply = client.post("/v1/completions", json=request).raise_for_status()
            return int(reply.json()["usage"]["completion_tokens"])

        complete(0, tokens=2)  # caches the prefix
        speeds = []
        for first in range(1, 1 + ROUNDS * REQUESTS, REQUESTS):
            start = time.perf_counter()
            made = sum(threads.map(complete, range(first, first + REQUESTS)))
            speeds.append(made / (time.perf_counter() - start))
        return statistics.median(speeds)
