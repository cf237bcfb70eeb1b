"""What sparse prefill costs in accuracy on a real model.

It starts a dense server and then one for each threshold, and exits 1 if the default threshold loses
a needle that dense attention finds, or raises perplexity by 1% or more.
"""

import argparse
import math
import random
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import httpx

from farspan.errors import FarspanError
from farspan.settings import Settings
from farspan_bench.checks import options as shared
from farspan_bench.client import series
from farspan_bench.inputs.prose import Prose, english
from farspan_bench.needle.languages import LANGUAGES
from farspan_bench.server import serving
from farspan_kernels.sparse_prefill.chunks import DENSE_TOKENS, MIN_QUERIES

_DEFAULT_THRESHOLD: float = Settings.model_fields["sparse_threshold"].default
_LANGUAGE = LANGUAGES["en"]
_CHUNK_TOKENS = 2048
_TAIL_TOKENS = MIN_QUERIES + 64
"""Each question follows this much that is not cached, or it would be read densely."""
_OWN_TOKENS = 320
"""Tokens reserved for the needles, the template, the question and the answer."""
_CONTINUED: dict[str, object] = {"continue_final_message": True, "add_generation_prompt": False}
_CONTINUED |= {"max_tokens": 10, "temperature": 0}


@dataclass(frozen=True)
class Accuracy:
    tokens: int
    density: float
    perplexity: float
    found: list[bool]
    """Whether each needle was found, in order of depth. They are evenly spaced."""


@dataclass(frozen=True)
class Comparison:
    """One threshold's accuracy against dense attention's. A threshold of None is the dense run."""

    threshold: float | None
    measured: Accuracy
    dense: Accuracy

    @property
    def needles_lost(self) -> int:
        pairs = zip(self.dense.found, self.measured.found, strict=True)
        return sum(by_dense and not by_sparse for by_dense, by_sparse in pairs)

    @property
    def perplexity_rise(self) -> float:
        return self.measured.perplexity / self.dense.perplexity - 1

    @property
    def met(self) -> bool:
        """Only the default threshold has a target."""
        worse = self.needles_lost > 0 or self.perplexity_rise >= 0.01
        return not (worse and self.threshold == _DEFAULT_THRESHOLD)

    def __str__(self) -> str:
        measured = self.measured
        return (
            f"{measured.tokens} tokens, {'dense' if self.threshold is None else self.threshold}: "
            f"density {measured.density:.1%}, perplexity {measured.perplexity:.3f} "
            f"({self.perplexity_rise:+.2%}), needles by depth "
            f"{''.join('+' if hit else '-' for hit in measured.found)} ({self.needles_lost} lost)"
        )


@dataclass(frozen=True)
class Options(shared.Options):
    lengths: Sequence[int] = (8192, 16384)
    thresholds: Sequence[float] = (_DEFAULT_THRESHOLD,)
    seed: int = 0


def add_flags(parser: argparse.ArgumentParser) -> None:
    shared.add_flags(parser)
    option = parser.add_argument
    option("--lengths", type=_length, nargs="+", metavar="TOKENS", help="default: 8192 16384")
    option(
        "--thresholds", type=float, nargs="+", metavar="X", help=f"default: {_DEFAULT_THRESHOLD}"
    )
    option("--seed", type=int, metavar="N", help="(default: 0)")


def _length(text: str) -> int:
    if (length := int(text)) < (least := DENSE_TOKENS + _TAIL_TOKENS):
        raise argparse.ArgumentTypeError(f"must be at least {least}: shorter prompts are dense")
    return length


def run(options: Options) -> Iterator[Comparison]:
    dense: dict[int, Accuracy] = {}
    for threshold in (None, *options.thresholds):
        for length, measured in accuracies(options.model, options.lengths, threshold, options.seed):
            yield Comparison(threshold, measured, dense.setdefault(length, measured))


def accuracies(
    model: str, lengths: Sequence[int], threshold: float | None, seed: int
) -> Iterator[tuple[int, Accuracy]]:
    # vLLM's own scheduler leaves each question's tail in one chunk.
    flags = ["--scheduling", "stock", "--max-num-batched-tokens", str(_CHUNK_TOKENS)]
    flags += ["--max-model-len", str(max(lengths)), "--compaction", "off"]
    if threshold is not None:
        flags += ["--kernels", "sparse", "--sparse-threshold", str(threshold)]
    with (
        serving(model, *flags) as server,
        httpx.Client(base_url=server.url, timeout=None, trust_env=False) as client,
    ):
        for length in lengths:
            yield length, _measure(client, length, seed)


def _measure(client: httpx.Client, length: int, seed: int) -> Accuracy:
    """Density and perplexity are of the positions from `DENSE_TOKENS` on."""

    def post(path: str, **body: object) -> Any:
        return client.post(path, json=body).raise_for_status().json()

    rng = random.Random(f"{seed} {length}")
    prose = Prose(english(), lambda text: post("/tokenize", prompt=text)["count"])
    codes = {place: str(rng.randrange(100_000, 1_000_000)) for place in _LANGUAGE.places}
    sentences, tail = prose.take(rng, length - _OWN_TOKENS), ""
    while prose.count(tail or " ") < _TAIL_TOKENS:
        tail = sentences.pop() + tail
    step = len(sentences) / len(codes)
    for number, (place, code) in reversed(list(enumerate(codes.items()))):
        needle = _LANGUAGE.code.format(place=place, number=code)
        sentences.insert(int((number + 0.5) * step), f" {needle}")
    head = _LANGUAGE.opening + "".join(sentences)

    before, whole = _blocks(client), [{"role": "user", "content": head + tail}]
    scored = post("/v1/chat/completions", messages=whole, max_tokens=1, prompt_logprobs=0)
    blocks, entries = _blocks(client) - before, scored["prompt_logprobs"][DENSE_TOKENS:]
    mean = statistics.fmean(choice["logprob"] for entry in entries for choice in entry.values())

    found = []
    for number, (place, code) in enumerate(codes.items(), 1):
        asked = f"{head} ({number}){tail}\n\n{_LANGUAGE.code_question.format(place=place)}"
        # With the answer begun, it is a sparse tile that must find the code's first token.
        begun = _LANGUAGE.code.partition(" {number}")[0].format(place=place)
        messages = [{"role": "user", "content": asked}, {"role": "assistant", "content": begun}]
        reply = post("/v1/chat/completions", messages=messages, **_CONTINUED)
        usage = reply["usage"]
        fresh = usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"]
        if not MIN_QUERIES <= fresh <= _CHUNK_TOKENS:
            raise FarspanError(f"a question came in {fresh} new tokens, so not as one sparse chunk")
        found.append(code in (reply["choices"][0]["message"]["content"] or "").replace(",", ""))
    density = blocks["kept"] / blocks.total() if blocks else 1
    return Accuracy(scored["usage"]["prompt_tokens"], density, math.exp(-mean), found)


def _blocks(client: httpx.Client) -> Counter[str]:
    counted = (s for s in series.samples(client) if s.name == "farspan_sparse_blocks_total")
    return Counter({sample.labels["state"]: int(sample.value) for sample in counted})
