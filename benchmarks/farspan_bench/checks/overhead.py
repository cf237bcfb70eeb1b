"""First token of a request that fits, with compaction on and off, in turns on one server."""

import statistics
import time
from collections.abc import Iterator

import httpx

from farspan.contexts.event_stream import json_events
from farspan_bench.checks.options import Options
from farspan_bench.checks.ratio import Ratio
from farspan_bench.client import dialects
from farspan_bench.inputs import workloads
from farspan_bench.server import serving

PAIRS = 60


def run(options: Options) -> Iterator[Ratio]:
    with (
        serving(options.model) as server,
        httpx.Client(base_url=server.url, timeout=None) as client,
    ):
        for chars in (200, 24_000):
            request = workloads.request(
                "chat", options.model, workloads.steps(0, chars, min(chars, 500))
            )
            tokens = client.post("/tokenize", json=request).json()["count"]
            _first_token(client, request)  # a cached prompt leaves overhead least to hide behind
            times: dict[str, list[float]] = {"default": [], "off": []}
            for pair in range(PAIRS):
                for mode in sorted(times, reverse=pair % 2 == 1):
                    fields = {"farspan": {"compaction": mode}}
                    times[mode].append(_first_token(client, request | fields) * 1000)
            on, off = map(statistics.median, times.values())
            name = f"first token, {tokens:,} tokens cached"
            yield Ratio(name, "ms", on, off, "compaction off", at_most=1.05)


def _first_token(client: httpx.Client, request: dialects.Request) -> float:
    start = time.perf_counter()
    with client.stream("POST", dialects.PATHS["chat"], json=request) as reply:
        events = json_events(reply.raise_for_status())
        next(events)  # vLLM sends its first event when the first token is there
        seconds = time.perf_counter() - start
        list(events)
    return seconds
