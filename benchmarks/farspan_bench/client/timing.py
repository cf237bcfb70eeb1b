"""Times the first token of a plain completion, whose prompt is token ids of an exact length."""

import random
import time
from dataclasses import dataclass
from typing import Any

import httpx

from farspan.contexts.event_stream import json_events
from farspan_bench.inputs.workloads import text


@dataclass(frozen=True)
class FirstToken:
    seconds: float
    cached_tokens: int


def fresh_prompt(client: httpx.Client, rng: random.Random, tokens: int) -> list[int]:
    """A prompt of this many tokens that shares no prefix with any other."""
    document = f"{rng.random()} {text(rng, 8 * tokens)}"
    ids: list[int] = client.post("/tokenize", json={"prompt": document}).json()["tokens"]
    return ids[:tokens]


def first_token(client: httpx.Client, prompt: list[int], **fields: Any) -> FirstToken:
    request = {"prompt": prompt, "max_tokens": 1, "ignore_eos": True, **fields}
    request |= {"stream": True, "stream_options": {"include_usage": True}}
    start = time.perf_counter()
    with client.stream("POST", "/v1/completions", json=request) as reply:
        events = json_events(reply.raise_for_status())
        next(events)
        seconds = time.perf_counter() - start
        *_, last = events
    details = last["usage"].get("prompt_tokens_details") or {}
    return FirstToken(seconds, details.get("cached_tokens") or 0)
