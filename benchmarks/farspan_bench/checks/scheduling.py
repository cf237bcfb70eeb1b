"""Short requests that arrive during a long prefill: farspan's scheduling against vLLM's flags."""

import random
import statistics
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import httpx

from farspan.engine.launcher.launch import count_gpus
from farspan_bench.checks.options import Options
from farspan_bench.checks.ratio import Ratio
from farspan_bench.client.timing import first_token, fresh_prompt
from farspan_bench.server import serving

LONG_TOKENS, THRESHOLDS = (120_000, (512, 2048)) if count_gpus() else (7000, (128, 256, 512))
SHORT_TOKENS, ANSWER_TOKENS = 48, 8
ARRIVALS = 0.1, 0.3, 0.5, 0.7
"""When the short requests come, as shares of the long one's time alone on stock settings."""
ROUNDS = 3


@dataclass(frozen=True)
class Round:
    first_short: float
    """The first token of the request that found the long one alone."""
    mean_short: float
    long: float


def run(options: Options) -> Iterator[Ratio]:
    stock, alone = _measure(options.model, "--scheduling", "stock")
    fair, _ = _measure(options.model, alone=alone)
    flag = "--long-prefill-token-threshold"
    fixed = {
        f"{flag} {n}": _measure(options.model, flag, str(n), alone=alone)[0] for n in THRESHOLDS
    }
    within = [name for name in fixed if fixed[name].long <= 1.2 * stock.long] or list(fixed)
    best = min(within, key=lambda name: fixed[name].mean_short)
    for name, other, sooner, slower in (
        ("stock", stock, 0.1, 1.2),
        (best, fixed[best], None, None),
    ):
        first, mean = "short request, long one began alone", "short requests, mean"
        yield Ratio(first, "s", fair.first_short, other.first_short, name, at_most=sooner)
        yield Ratio(mean, "s", fair.mean_short, other.mean_short, name, at_most=sooner)
        yield Ratio("long request", "s", fair.long, other.long, name, at_most=slower)


def _measure(model: str, *flags: str, alone: float = 0) -> tuple[Round, float]:
    """Each figure's median over the rounds, and the time by which arrivals were set."""
    rng = random.Random(0)
    with (
        serving(model, *flags, "--max-model-len", str(LONG_TOKENS + 64)) as server,
        httpx.Client(base_url=server.url, timeout=None) as client,
    ):
        first_token(client, fresh_prompt(client, rng, 512), max_tokens=ANSWER_TOKENS)
        alone = alone or first_token(client, fresh_prompt(client, rng, LONG_TOKENS)).seconds
        rounds = [_round(client, rng, alone) for _ in range(ROUNDS)]
    print(*flags or ["farspan"], *rounds, sep="\n  ", file=sys.stderr, flush=True)
    columns = zip(*((r.first_short, r.mean_short, r.long) for r in rounds), strict=True)
    return Round(*map(statistics.median, columns)), alone


def _round(client: httpx.Client, rng: random.Random, alone: float) -> Round:
    long = fresh_prompt(client, rng, LONG_TOKENS)
    shorts = [fresh_prompt(client, rng, SHORT_TOKENS) for _ in ARRIVALS]
    # The jitter keeps arrivals from falling at the same point of a step in every round.
    delays = [alone * (share + rng.uniform(-0.03, 0.03)) for share in ARRIVALS]

    def short(prompt: list[int], delay: float) -> float:
        time.sleep(delay)
        return first_token(client, prompt, max_tokens=ANSWER_TOKENS).seconds

    with ThreadPoolExecutor(len(shorts)) as threads:
        waits = threads.map(short, shorts, delays)
        long_seconds = first_token(client, long).seconds
        first, *rest = waits
    return Round(first, statistics.fmean([first, *rest]), long_seconds)
