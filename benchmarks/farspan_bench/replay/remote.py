"""Plays a transcript against a URL, as a client of its protocol would."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import httpx

from farspan.compaction.messages import Wire, text_of
from farspan_bench.client import dialects
from farspan_bench.replay.transcripts import READ_TOOL, Transcript
from farspan_bench.replay.turns import SUMMARY_TOKENS, Played, Turn

_BETA = {"anthropic-version": "2023-06-01", "anthropic-beta": "compact-2026-01-12"}


class Meter(Protocol):
    """Sees the engine behind the URL."""

    def begin(self) -> None:
        """A turn starts."""

    def end(self, turn: Turn, reply: Wire) -> list[Wire] | None:
        """Fill in the turn's cost, and wait out the pause. The result is its prompt, if known."""


@dataclass(frozen=True)
class Remote:
    style: str
    """A protocol, or a client that calls `/v1/responses/compact`, or asks for a `summary`."""
    client: httpx.Client
    model: str
    threshold: int | None
    meter: Meter
    forbids_calls: bool = False
    """Without a tool parser, vLLM takes tools only if the model may not call them."""

    @property
    def _protocol(self) -> str:
        return {"compact": "responses", "summary": "chat"}.get(self.style, self.style)

    def warmed_up(self) -> Self:
        """As this server will have it. If it refuses both ways, the turns show why."""
        greeting = Transcript("", [{"role": "user", "content": "Hello."}], [READ_TOOL])
        history = dialects.items(self._protocol, greeting.messages)
        for remote in (self, replace(self, forbids_calls=True)):
            with suppress(httpx.HTTPError):
                self._post(dialects.PATHS[self._protocol], remote._body(history, greeting))
                return remote
        return self

    def play(self, transcript: Transcript) -> Iterator[Played]:
        messages = transcript.messages
        head = dialects.items(self._protocol, messages[: messages[0]["role"] == "system"])
        history, seen, size, compactions = list(head), len(head), 0, 0
        for end in transcript.requests():
            history += dialects.items(self._protocol, messages[seen:end])
            seen, turn = end, Turn()
            self.meter.begin()
            start = time.perf_counter()
            try:
                if self.style != self._protocol and size > (self.threshold or size):
                    turn.compacted = True
                    history = head + self._compacted(history)
                reply = self._post(dialects.PATHS[self._protocol], self._body(history, transcript))
                size = _read_usage(reply.json()["usage"], turn)
                if carried := _compactions(reply.json()):
                    history, turn.compacted = head + carried, True
                before, compactions = compactions, _count_compactions(reply.headers)
                turn.compacted |= compactions > before
            except httpx.HTTPStatusError as error:
                turn.error = f"{error.response.status_code}: {error.response.text[:300]}"
            except (httpx.TransportError, KeyError, TypeError, ValueError) as error:
                turn.error = f"{type(error).__name__}: {error}"
            turn.seconds = time.perf_counter() - start
            yield Played(turn, self.meter.end(turn, messages[end]))

    def _compacted(self, history: list[Wire]) -> list[Wire]:
        if self.style == "compact":
            reply = self._post("/v1/responses/compact", {"model": self.model, "input": history})
            return [item for item in reply.json()["output"] if item.get("role") != "system"]
        flat = "\n".join(f"{message['role']}: {text_of(message)}" for message in history)
        asked = [{"role": "user", "content": f"{flat}\n\nSummarise this conversation."}]
        body = dialects.request("chat", self.model, asked) | {"max_tokens": SUMMARY_TOKENS}
        summary = text_of(self._post(dialects.PATHS["chat"], body).json()["choices"][0]["message"])
        return [{"role": "user", "content": f"So far: {summary}"}]

    def _body(self, history: list[Wire], transcript: Transcript) -> dialects.Request:
        body = dialects.request(self._protocol, self.model, history, transcript.tools)
        if self.forbids_calls and transcript.tools:
            body["tool_choice"] = {"type": "none"} if self._protocol == "messages" else "none"
        trigger = {"type": "input_tokens", "value": self.threshold}
        asks: dict[str, Any] = {
            "chat": {"farspan": {"threshold": self.threshold}},
            "responses": {
                "context_management": [{"type": "compaction", "compact_threshold": self.threshold}]
            },
            "messages": {
                "context_management": {"edits": [{"type": "compact_20260112", "trigger": trigger}]}
            },
        }
        return body | (asks.get(self.style, {}) if self.threshold else {})

    def _post(self, path: str, body: dialects.Request) -> httpx.Response:
        headers = _BETA if self.style == "messages" else None
        return self.client.post(path, json=body, headers=headers).raise_for_status()


def _read_usage(usage: dict[str, Any], turn: Turn) -> int:
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or {}
    apart = (usage.get(f"cache_{kind}_input_tokens") or 0 for kind in ("read", "creation"))
    turn.prompt_tokens = (usage.get("prompt_tokens") or usage["input_tokens"]) + sum(apart)
    cached = details.get("cached_tokens") or usage.get("cache_read_input_tokens") or 0
    turn.waited = turn.prompt_tokens - cached
    return int(turn.prompt_tokens)


def _compactions(reply: dict[str, Any]) -> list[Wire]:
    """What a client keeps in place of its history."""
    if blocks := [block for block in reply.get("content", ()) if block["type"] == "compaction"]:
        return [{"role": "assistant", "content": blocks[-1:]}]
    return [item for item in reply.get("output", ()) if item["type"] == "compaction"][-1:]


def _count_compactions(headers: httpx.Headers) -> int:
    fields = (field.partition("=") for field in headers.get("x-farspan-compacted", "").split(", "))
    return next((int(value) for name, _, value in fields if name == "compactions"), 0)
