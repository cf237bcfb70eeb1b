"""A workload: requests whose prompts are named blocks, so that equal names share a prefix."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

_BLOCK = 16
_LONG_EVERY = 8


@dataclass(frozen=True)
class Request:
    blocks: Sequence[str]
    input_tokens: int
    output_tokens: int
    seconds: float = 0
    """When it is sent, in a workload that keeps its own times."""
    kind: str = ""
    """Requests of a kind have their latencies reported together."""


@dataclass(frozen=True)
class Workload:
    name: str
    requests: Sequence[Request]
    block_tokens: int
    concurrency: int | None
    """The number of clients that send back to back. None sends at the requests' own times."""
    note: str


def shared_prefix(seed: int, count: int, length: int, answer: int, clients: int) -> Workload:
    """Questions about one document, which none has sent before."""
    rng, blocks = random.Random(seed), (length - answer) // _BLOCK
    own = max(1, min(8, blocks // 16))
    document = _blocks(rng, blocks - own)
    requests = [
        Request(document + _blocks(rng, own), blocks * _BLOCK, answer) for _ in range(count)
    ]
    note = (
        f"{count:,} questions of {own * _BLOCK} tokens on one document of "
        f"{len(document) * _BLOCK:,}, with answers of {answer:,}. The first clients find it cold."
    )
    return Workload(f"shared-prefix, {clients} clients", requests, _BLOCK, clients, note)


def mixed(seed: int, count: int, length: int, answer: int, clients: int) -> Workload:
    """Short requests among long ones. Nothing is shared."""
    rng, longest = random.Random(seed), (length - answer) // _BLOCK
    shortest, requests = max(1, min(32, longest // 16)), []
    for number in range(count):
        kind, most = ("short", shortest) if number % _LONG_EVERY else ("long", longest)
        blocks = rng.randint(-(-most // 2), most)
        requests.append(Request(_blocks(rng, blocks), blocks * _BLOCK, answer, kind=kind))
    note = (
        f"{count:,} unrelated prompts: one in {_LONG_EVERY} of up to {longest * _BLOCK:,} tokens, "
        f"the rest of up to {shortest * _BLOCK}, with answers of {answer:,}."
    )
    return Workload(f"mixed, {clients} clients", requests, _BLOCK, clients, note)


def _blocks(rng: random.Random, count: int) -> list[str]:
    return [f"{rng.getrandbits(40):x}" for _ in range(count)]


SYNTHETIC = {"shared-prefix": shared_prefix, "mixed": mixed}
