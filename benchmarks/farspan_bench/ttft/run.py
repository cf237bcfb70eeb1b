"""Times one request at a time: a new document, and then another question about it."""

import random
import secrets
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path
from typing import Any

from farspan.errors import FarspanError
from farspan_bench.client import sizing
from farspan_bench.client.chat import chat, user
from farspan_bench.client.endpoint import Endpoint, Target, reach
from farspan_bench.harness.progress import tracked
from farspan_bench.harness.report import Report
from farspan_bench.inputs import prose
from farspan_bench.ttft.prediction import Planner
from farspan_bench.ttft.speeds import Sample, summarise

_COLD = "\n\nRetell all of this text, at length."
_WARM = "\n\nWhat is this text about?"
_OWN_TOKENS = 24
"""Tokens reserved for the first word and the question."""


@dataclass(frozen=True, kw_only=True)
class Options(Target):
    lengths: Sequence[int] = ()
    trials: int | None = None
    max_tokens: int | None = None
    gpu: str | None = None
    tp: int | None = None
    dtype: str | None = None
    kv_dtype: str | None = None
    calibration: Path | None = None


def run(options: Options) -> Report:
    repeats = options.trials or (2 if options.quick else 3)
    max_tokens = options.max_tokens or (16 if options.quick else 64)
    with reach(options) as endpoint:
        lengths = sorted({*options.lengths}) or _lengths(endpoint.window, options.quick)
        if lengths[-1] > endpoint.window:
            raise FarspanError(
                f"--lengths {lengths[-1]:,} is past the window of {endpoint.window:,}: lower it"
            )
        told = {name: getattr(options, name) for name in ("gpu", "tp", "dtype", "kv_dtype")}
        planner = Planner.of(endpoint, told, options.calibration)
        sizes = sizing.warm_up(endpoint, prose.english(), named_tokenizer=bool(options.tokenizer))
        endless = _endless(endpoint)
        setup = endpoint.setup(options, lengths=lengths, trials=repeats, max_tokens=max_tokens)
        cells = list(product(range(repeats), lengths))
        samples: list[Sample] = []
        with Report("ttft", options.out, setup) as report:
            try:
                for repeat, length in tracked(cells, "ttft", len(cells)):
                    rng = random.Random(f"{options.seed} {repeat} {length}")
                    text = sizes.prose.take(rng, sizes.room(length, max_tokens + _OWN_TOKENS))
                    # A first word of its own keeps it off the cache of an earlier run.
                    document = f"{secrets.token_hex(4)} {''.join(text)}"
                    cold = chat(endpoint, user(document + _COLD), max_tokens, **endless)
                    samples.append(sample := Sample(length, cold))
                    if not cold.error:
                        sample.warm = chat(endpoint, user(document + _WARM), 1)
            finally:
                report.results += map(asdict, samples)
                summarise(samples, planner, sizes.notes, report)
    return report


def _lengths(window: int, quick: bool) -> Sequence[int]:
    longest = min(window, 2048) if quick else window
    return sizing.doubling(256 if longest <= 2048 else 1024, longest)


def _endless(endpoint: Endpoint) -> dict[str, Any]:
    """The field that makes an answer run to its limit, if this server takes it."""
    fields = {"ignore_eos": True}
    return {} if chat(endpoint, user("Hello."), 2, **fields).error else fields
