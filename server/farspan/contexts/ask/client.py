"""The server, as `ask` needs it: its window, its token counts and its streamed replies."""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from farspan.connection import DEFAULT_URL, Connection
from farspan.contexts.event_stream import json_events
from farspan.errors import FarspanError

Message = dict[str, Any]

_PIECE_CHARS = 30_000
"""At four tokens a character, this is still within what /tokenize takes at once."""
_SAMPLES = 16


@dataclass(frozen=True)
class Reply:
    text: str
    cut_short: bool
    prompt_tokens: int
    cached_tokens: int
    answer_tokens: int
    first_token_at: float
    """By `time.perf_counter`."""


class Client(Connection):
    def __init__(
        self, url: str = DEFAULT_URL, api_key: str | None = None, model: str | None = None
    ) -> None:
        super().__init__(url, api_key)
        self._model = model

    @cached_property
    def model(self) -> str:
        with self.call("GET", "/v1/models", timeout=30) as reply:
            names: list[str] = [card["id"] for card in json.loads(reply.read())["data"]]
            if self._model not in (None, *names):
                raise FarspanError(f"the server has no model {self._model!r}, only {names}")
            return self._model or names[0]

    @cached_property
    def window(self) -> int:
        return self._tokenize("max_model_len", prompt=".")

    def count_prompt(self, messages: Sequence[Message]) -> int:
        return self._tokenize("count", messages=messages)

    def count(self, text: str) -> int:
        """Count a text of any length, accurate to a few tokens in ten thousand."""
        pieces = (text[at : at + _PIECE_CHARS] for at in range(0, len(text), _PIECE_CHARS))
        return sum(self._tokenize("count", prompt=x, add_special_tokens=False) for x in pieces)

    def estimate(self, text: str) -> int:
        """Estimate the count in one request. A long text is sampled."""
        if len(text) <= _PIECE_CHARS:
            return self.count(text)
        starts = (len(text) * n // _SAMPLES for n in range(_SAMPLES))
        sample = "".join(text[at : at + _PIECE_CHARS // _SAMPLES] for at in starts)
        return self.count(sample) * len(text) // len(sample)

    def chat(
        self, messages: Sequence[Message], on_text: Callable[[str], None], **fields: Any
    ) -> Reply:
        request = {
            "model": self.model,
            "messages": messages,
            "stream": True,
            "stream_options": {"include_usage": True},
            # An answer from a shortened context would look like one from all of it.
            "farspan": {"compaction": "off"},
            **fields,
        }
        pieces, finish, usage, first = [], None, None, 0.0
        with self.call("POST", "/v1/chat/completions", json=request) as reply:
            for event in json_events(reply):
                if "error" in event:
                    raise FarspanError(f"the server failed: {event['error']['message']}")
                first, usage = first or time.perf_counter(), event.get("usage") or usage
                for choice in event["choices"]:
                    finish = choice.get("finish_reason") or finish
                    if piece := choice["delta"].get("content"):
                        pieces.append(piece)
                        on_text(piece)
            if not usage or finish not in ("stop", "length"):
                raise FarspanError("the server stopped before the answer was complete")
            cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
            counts = usage["prompt_tokens"], cached, usage["completion_tokens"]
        return Reply("".join(pieces), finish == "length", *counts, first)

    def _tokenize(self, wanted: str, **request: Any) -> int:
        with self.call("POST", "/tokenize", json={"model": self.model, **request}) as reply:
            return int(json.loads(reply.read())[wanted])
