"""One message: vLLM's, with the compaction block, the edits' report and the usage added."""

import asyncio
import uuid
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import Any

import msgspec

from farspan.api.fields import Json
from farspan.api.messages.blocks import Blocks
from farspan.api.refusals import anthropic_error, as_refusal
from farspan.api.replies import sse
from farspan.exchange import Exchange

PING = sse({"type": "ping"})
_INPUT = "input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"
_NO_USAGE = dict.fromkeys((*_INPUT, "output_tokens"), 0)
_STOPPED = {"stop_reason": "compaction", "stop_sequence": None}


@dataclass(frozen=True)
class Reply:
    exchange: Exchange
    blocks: Blocks
    messages: list[Json]
    """As vLLM was given them."""
    model: str
    max_tokens: int
    window: int
    signed: bool
    applied_edits: list[Json] | None

    async def whole(self, answer: Json | None) -> Json:
        """`answer` is vLLM's message, or None if the request ends with the compaction."""
        message = answer or self._blank() | _STOPPED
        if self._is_prewarm:
            message["content"] = []
        if block := await self._block():
            message["content"] = [block, *message["content"]]
        return message | self._closing(message, message["usage"], answered=answer is not None)

    async def stream(self, rendering: asyncio.Task[Any]) -> AsyncGenerator[bytes | str, None]:
        """`rendering` gives vLLM's events, or None if the request ends with the compaction."""
        try:
            answer, block = await rendering, await self._block()
        except Exception as error:
            yield sse(anthropic_error(as_refusal(error)))
            return
        if answer is None:
            delta = dict(_STOPPED)
            closing = self._closing(delta, _NO_USAGE, answered=False)
            yield sse({"type": "message_start", "message": self._blank()}) + _block_events(block)
            yield sse({"type": "message_delta", "delta": delta} | closing)
            yield sse({"type": "message_stop"})
            return
        async for chunk in answer:
            if self._is_prewarm and chunk.startswith("event: content_block_"):
                continue
            if block is None and not chunk.startswith("event: message_delta"):
                yield chunk
                continue
            event = msgspec.json.decode(chunk.partition("\ndata: ")[2])
            if "index" in event:
                event["index"] += 1
            if event["type"] == "message_delta":
                event |= self._closing(event["delta"], event["usage"], answered=True)
            yield sse(event) + (_block_events(block) if event["type"] == "message_start" else b"")

    @property
    def _is_prewarm(self) -> bool:
        """It has no content, where vLLM would give an empty text block."""
        return bool(self.exchange.retention and self.exchange.retention.prewarm)

    async def _block(self) -> Json | None:
        if (handover := self.exchange.handover) is None:
            return None
        return await asyncio.to_thread(
            self.blocks.write, handover, self.messages, signed=self.signed
        )

    def _blank(self) -> Json:
        return {
            "id": f"msg_{uuid.uuid4().hex}",
            "type": "message",
            "role": "assistant",
            "model": self.model,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": _NO_USAGE,
        }

    def _closing(self, stop: Json, usage: Json, *, answered: bool) -> Json:
        """The fields that end a message. It corrects the reason in `stop`, in place."""
        written = usage["output_tokens"]
        at_window = written + sum(usage.get(name, 0) for name in _INPUT) >= self.window
        if stop.get("stop_reason") == "max_tokens" and written < self.max_tokens and at_window:
            stop["stop_reason"] = "model_context_window_exceeded"
        if self.exchange.handover:
            answer = [_NO_USAGE | usage | {"type": "message"}] if answered else []
            usage = usage | {"iterations": [self._summary_usage(), *answer]}
        if self.applied_edits is None:
            return {"usage": usage}
        return {"usage": usage, "context_management": {"applied_edits": self.applied_edits}}

    def _summary_usage(self) -> Json:
        usage: Json = {**_NO_USAGE, "type": "compaction"}
        if summary := self.exchange.summary:
            usage["input_tokens"] = summary.input_tokens - summary.cached_tokens
            usage["cache_read_input_tokens"] = summary.cached_tokens
            usage["output_tokens"] = summary.output_tokens
        return usage


def _block_events(block: Json | None) -> bytes:
    """One delta has it all, since the SDK assigns. A delta has no place for the signature."""
    if block is None:
        return b""
    empty = {"content": "", "encrypted_content": None}
    delta = {"type": "compaction_delta", **{name: block[name] for name in empty}}
    events: dict[str, Json] = {
        "start": {"content_block": block | empty},
        "delta": {"delta": delta},
        "stop": {},
    }
    return b"".join(
        sse({"type": f"content_block_{kind}", "index": 0, **rest}) for kind, rest in events.items()
    )
