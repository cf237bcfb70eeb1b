"""Reads a recorded trace, in Mooncake's or WEKA's format, and fits it to a window."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import isfinite
from pathlib import Path
from typing import Any

from farspan.errors import FarspanError
from farspan.planning.quantities import ceil_div
from farspan_bench.load.workloads import Request, Workload

_MOONCAKE_BLOCK = 512
_LONGEST_GAP_SECONDS = 5


@dataclass(frozen=True)
class Trace:
    name: str
    requests: Sequence[Request]
    """In order of time."""
    block_tokens: int
    subagents: int
    """WEKA's entries that are no single request. They are not played."""


def read(path: Path) -> Trace:
    try:
        lines = path.read_text("utf-8-sig").split("\n")
    except OSError as error:
        raise FarspanError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise FarspanError(f"{path} is not UTF-8 text") from None
    found: list[Request | None] = []
    sizes = set()
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            entry = json.loads(line)
            is_weka = "requests" in entry
            sizes.add(size := int(entry["block_size"]) if is_weka else _MOONCAKE_BLOCK)
            if size < 1:
                raise ValueError("block_size must be positive")
            found += _weka(entry, number) if is_weka else [_mooncake(entry)]
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
            fault = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise FarspanError(
                f"line {number} of {path} is no Mooncake request or WEKA session: {fault}"
            ) from None
    requests = sorted(filter(None, found), key=lambda request: request.seconds)
    if not requests:
        raise FarspanError(f"{path} holds no request")
    if len(sizes) > 1:
        raise FarspanError(f"{path} mixes blocks of {min(sizes)} and {max(sizes)} tokens: split it")
    return Trace(path.name, requests, sizes.pop(), len(found) - len(requests))


def _mooncake(entry: Any) -> Request:
    sizes = entry["input_length"], entry["output_length"]
    return _request("", entry["hash_ids"], *sizes, entry["timestamp"] / 1000)


def _weka(session: Any, number: int) -> Iterator[Request | None]:
    """Each session starts at zero, and by default its ids are its own."""
    scope = "" if session.get("hash_id_scope") == "global" else f"{number}."
    for entry in session["requests"]:
        if entry.get("type") == "subagent":
            yield None
        else:
            yield _request(scope, entry["hash_ids"], entry["in"], entry["out"], entry["t"])


def _request(scope: str, ids: Any, prompt: Any, answer: Any, seconds: Any) -> Request:
    if not isinstance(ids, list) or int(prompt) < 1 or int(answer) < 0 or not isfinite(seconds):
        raise ValueError("a request needs a list of hash_ids, a time and positive lengths")
    return Request([f"{scope}{block}" for block in ids], int(prompt), int(answer), seconds)


def workload(trace: Trace, count: int, length: int, speed: float) -> Workload:
    """The trace's first requests, scaled down by a power of two so the longest fits `length`."""
    first, factor = trace.requests[:count], 1
    while max(sum(_shrunk_sizes(request, factor)) for request in first) > length:
        factor *= 2
    block = max(1, trace.block_tokens // factor)
    requests, now, before = [], 0.0, first[0].seconds
    for number, request in enumerate(first):
        now += min(request.seconds - before, _LONGEST_GAP_SECONDS) / speed
        before, (prompt, answer) = request.seconds, _shrunk_sizes(request, factor)
        # A new block takes the name of the last old one that it covers. A prompt's tail has none.
        ends = range(block * factor, prompt * factor + block * factor, block * factor)
        olds = (max(0, end // trace.block_tokens - 1) for end in ends)
        blocks = [request.blocks[n] if request.blocks[n : n + 1] else f"+{number}" for n in olds]
        requests.append(
            replace(request, blocks=blocks, input_tokens=prompt, output_tokens=answer, seconds=now)
        )
    note = (
        f"The first {len(first):,} of {len(trace.requests):,} requests, sent over {now:,.0f} s "
        f"whether or not earlier ones have ended. Gaps are cut to {_LONGEST_GAP_SECONDS} s."
    )
    if factor > 1:
        note += f" Prompts and answers are 1/{factor} of their length, to fit in {length:,} tokens."
    if trace.subagents:
        note += f" Subagents are left out: {trace.subagents:,}."
    return Workload(f"trace {trace.name}", requests, block, None, note)


def _shrunk_sizes(request: Request, factor: int) -> tuple[int, int]:
    return ceil_div(request.input_tokens, factor), max(1, ceil_div(request.output_tokens, factor))
