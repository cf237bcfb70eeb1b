"""What an explicit compaction computes again, by the engine's counters, and what a chain stores."""

import random
import tempfile
from collections.abc import Iterator
from pathlib import Path

import httpx

from farspan.settings import Settings
from farspan.store import database
from farspan.store.responses import Responses, Turn
from farspan_bench.checks.options import Options
from farspan_bench.checks.ratio import Ratio
from farspan_bench.client import dialects, series
from farspan_bench.inputs import workloads
from farspan_bench.server import serving

CHARS = 26_000
TURNS = 100, 1000


def run(options: Options) -> Iterator[Ratio]:
    few, many = (_stored_bytes(turns) / turns for turns in TURNS)
    yield Ratio(f"stored, {TURNS[1]} turns", "bytes a turn", many, few, f"{TURNS[0]}", at_most=1.05)
    with (
        tempfile.TemporaryDirectory() as home,
        serving(options.model, environment={"FARSPAN_HOME": home}) as server,
        httpx.Client(base_url=server.url, timeout=None) as client,
    ):
        yield from _recomputed(client, options.model)


def _recomputed(client: httpx.Client, model: str) -> Iterator[Ratio]:
    def post(path: str, body: dialects.Request) -> tuple[dialects.Request, float]:
        before = _computed(client)
        reply = client.post(path, json=body | {"stream": False}).raise_for_status().json()
        return reply, _computed(client) - before

    # Two conversations, so that neither finds the other's request for a summary in the cache.
    for seed, protocol in enumerate(("responses", "messages")):
        path = dialects.PATHS[protocol]
        body = workloads.request(protocol, model, workloads.steps(seed, CHARS))
        first, tokens = post(path, body | {"store": True})
        if protocol == "responses":
            path, body = f"{path}/compact", {"previous_response_id": first["id"]}
        else:
            body |= {"compaction": {"type": "summarize"}}
        _, computed = post(path, body)
        yield Ratio(f"computed, {path}", "tokens", computed, tokens, "the turn", at_most=0.05)


def _computed(client: httpx.Client) -> float:
    """Prompt tokens that the engine has looked for in its cache and not found."""
    totals = series.totals(client)
    return totals["vllm:prefix_cache_queries_total"] - totals["vllm:prefix_cache_hits_total"]


def _stored_bytes(turns: int) -> int:
    rng, chain = random.Random(0), []
    with tempfile.TemporaryDirectory() as home:
        url = database.address(Settings(home=Path(home), store_url=None))
        store = Responses(database.connect(url), 1 << 40, 3600)
        for number in range(turns):
            given, output, reply = (workloads.text(rng, n).encode() for n in (2000, 500, 1000))
            chain.append(Turn(given, output, reply))
            store.save("", str(number), chain)
        store.engine.dispose()
        return sum(file.stat().st_size for file in Path(home).iterdir())
