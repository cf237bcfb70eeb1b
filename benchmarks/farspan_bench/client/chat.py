"""One streamed chat completion, timed. A failure is returned in the reply, not raised."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import httpx

from farspan.compaction.messages import Wire
from farspan.contexts.event_stream import json_events
from farspan_bench.client.dialects import PATHS
from farspan_bench.client.endpoint import Endpoint

_ERROR_CHARS = 300


@dataclass
class Reply:
    text: str = ""
    first_token_seconds: float | None = None
    seconds: float = 0
    """Time to the last token."""
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    answer_tokens: int = 0
    """From the server's usage, or else the number of events that held text."""
    finish: str | None = None
    compacted: bool = False
    error: str | None = None

    @property
    def step_seconds(self) -> float | None:
        """The mean time between tokens."""
        if self.error or self.first_token_seconds is None or self.answer_tokens < 2:
            return None
        return (self.seconds - self.first_token_seconds) / (self.answer_tokens - 1) or None


def user(text: str) -> list[Wire]:
    return [{"role": "user", "content": text}]


def chat(endpoint: Endpoint, messages: Sequence[Wire], max_tokens: int, **fields: Any) -> Reply:
    body = {"model": endpoint.model, "messages": messages, "max_tokens": max_tokens, **fields}
    body |= {"temperature": 0, "stream": True, "stream_options": {"include_usage": True}}
    content, headers = json.dumps(body).encode(), {"content-type": "application/json"}
    reply, http, start = Reply(), endpoint.server.http, time.perf_counter()
    try:
        with http.stream("POST", PATHS["chat"], content=content, headers=headers) as response:
            if not response.is_success:
                response.read()
                return Reply(error=f"{response.status_code}: {response.text[:_ERROR_CHARS]}")
            reply.compacted = "x-farspan-compacted" in response.headers
            for event in json_events(response):
                _read(event, reply, time.perf_counter() - start)
    except (httpx.HTTPError, ValueError, LookupError, TypeError, AttributeError) as error:
        reply.error = f"{type(error).__name__}: {error}"
    if not reply.error and reply.finish in (None, "abort", "error"):
        reply.error = "the stream ended before the answer did"
    return reply


def _read(event: Any, reply: Reply, seconds: float) -> None:
    """Some servers name the role before they have a token, so that event is not timed."""
    if event.get("error"):
        reply.error = json.dumps(event["error"], ensure_ascii=False)[:_ERROR_CHARS]
    for choice in event.get("choices") or ():
        delta = choice.get("delta") or {}
        has_text = any(delta.get(key) for key in ("content", "reasoning", "reasoning_content"))
        reply.text += delta.get("content") or ""
        reply.answer_tokens += has_text
        reply.finish = choice.get("finish_reason") or reply.finish
        if has_text or choice.get("finish_reason"):
            reply.first_token_seconds, reply.seconds = reply.first_token_seconds or seconds, seconds
    if usage := event.get("usage"):
        reply.prompt_tokens = usage.get("prompt_tokens")
        reply.answer_tokens = usage.get("completion_tokens") or reply.answer_tokens
        reply.cached_tokens = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
