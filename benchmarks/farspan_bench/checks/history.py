"""What a very long history costs before the engine sees it: time, memory and `/health`."""

import json
import statistics
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass

import httpx
import psutil
from transformers import AutoTokenizer

from farspan.errors import FarspanError
from farspan_bench.checks.options import Options
from farspan_bench.checks.ratio import Ratio
from farspan_bench.client import dialects
from farspan_bench.inputs import workloads
from farspan_bench.server import Server, serving

MILLION_TOKENS_CHARS = 4_400_000
TURNS = 5
SHAPES = {"agent turns": 2000, "tiny turns": 250}


@dataclass
class Cost:
    seconds: float = 0
    mebibytes: float = 0
    slowest_health: float = 0


def run(options: Options) -> Iterator[Ratio]:
    # Short steps, so that the engine drops each abandoned prefill quickly.
    with serving(options.model, "--max-num-batched-tokens", "128") as server:
        yield from _next_turn(server, options.model)
    for shape, result_chars in SHAPES.items():
        with serving(options.model, "--max-num-batched-tokens", "128") as server:
            yield from _growth(server, options.model, shape, result_chars)


def _next_turn(server: Server, model: str) -> Iterator[Ratio]:
    tokenizer = AutoTokenizer.from_pretrained(model)
    for seed, protocol in enumerate(dialects.PATHS):
        steps = workloads.steps(seed, MILLION_TOKENS_CHARS)
        whole = "\n".join(part for step in steps for part in step if part)
        start = time.perf_counter()
        tokens = len(tokenizer(whole, verbose=False)["input_ids"])
        baseline = time.perf_counter() - start
        ends = range(len(steps) - TURNS, len(steps) + 1)
        cold, *warm = (_send(server, protocol, model, steps[:end]).seconds for end in ends)
        name, peer = f"{protocol}, {tokens:,} tokens", "transformers tokenising it"
        yield Ratio(f"{name}, next turn", "s", statistics.median(warm), baseline, peer, at_most=0.2)
        yield Ratio(f"{name}, first sight", "s", cold, baseline, peer)


def _growth(server: Server, model: str, shape: str, result_chars: int) -> Iterator[Ratio]:
    """Four times the input should cost about four times as much."""
    _, small, large = (
        _send(server, "chat", model, workloads.steps(chars, chars, result_chars))
        for chars in (300_000, 2_500_000, 10_000_000)
    )
    name, peer = f"10M characters of {shape}, first sight", "2.5M characters"
    yield Ratio(name, "s", large.seconds, small.seconds, peer, at_most=5)
    yield Ratio(f"{name}, memory", "MiB", large.mebibytes, max(small.mebibytes, 1), peer)
    yield Ratio(f"{name}, slowest /health", "s", large.slowest_health, large.seconds, "the request")


def _send(server: Server, protocol: str, model: str, steps: list[workloads.Step]) -> Cost:
    """Time to a stream's headers, which follow upload, validation, compaction and rendering."""
    body = json.dumps(workloads.request(protocol, model, steps)).encode()
    cost, done = Cost(), threading.Event()
    with httpx.Client(base_url=server.url, timeout=None) as client:
        client.post("/v1/completions", json={"prompt": "a", "max_tokens": 1})  # the engine is idle
        watcher = threading.Thread(target=_watch, args=(server, client, cost, done))
        watcher.start()
        start, headers = time.perf_counter(), {"content-type": "application/json"}
        try:
            path = dialects.PATHS[protocol]
            with client.stream("POST", path, content=body, headers=headers) as reply:
                cost.seconds = time.perf_counter() - start
                if "x-farspan-compacted" not in reply.headers:
                    raise FarspanError(f"the history was not compacted: {reply.read()[:300]!r}")
        finally:
            done.set()
            watcher.join()
    return cost


def _watch(server: Server, client: httpx.Client, cost: Cost, done: threading.Event) -> None:
    process = psutil.Process(server.pid)
    before = process.memory_info().rss
    while not done.wait(0.05):
        start = time.perf_counter()
        client.get("/health")
        cost.slowest_health = max(cost.slowest_health, time.perf_counter() - start)
        cost.mebibytes = max(cost.mebibytes, (process.memory_info().rss - before) / 2**20)
