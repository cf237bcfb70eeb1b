"""A response's stream: vLLM's events, behind the compaction item's and between keep-alives."""

import asyncio
import itertools
from collections.abc import AsyncGenerator, Iterator
from typing import Any

from farspan.api.fields import Json
from farspan.api.refusals import as_refusal, failed
from farspan.api.replies import sse
from farspan.api.responses.reply import Reply

_OPENING = "response.created", "response.in_progress"
_CLOSING = "response.completed", "response.incomplete"


class Events:
    def __init__(self, reply: Reply) -> None:
        self._reply = reply
        self._numbers = itertools.count()
        self._response: Json = {}
        """As the client last saw it."""
        self._compacting = False

    def ping(self) -> bytes:
        """An event, because Codex's idle timer takes no notice of comments."""
        if self._compacting:
            item_id = self._reply.item_id
            return self._event("response.compaction.compacting", item_id=item_id, output_index=0)
        return (
            self._event("response.in_progress", response=self._response) if self._response else b""
        )

    async def stream(self, rendering: asyncio.Task[Any]) -> AsyncGenerator[bytes, None]:
        """`rendering` gives vLLM's events, or None if the item is all that was asked for."""
        try:
            async for chunk in self._stream(rendering):
                yield chunk
        except Exception as error:
            self._compacting = False
            if not self._response:
                yield b"".join(self._open(self._reply.blank()))
            yield self._event("response.failed", response=failed(self._response, as_refusal(error)))

    async def _stream(self, rendering: asyncio.Task[Any]) -> AsyncGenerator[bytes, None]:
        reply, demand = self._reply, self._reply.exchange.demand
        if not rendering.done() or reply.exchange.handover:
            yield b"".join(self._open(reply.blank()))
        if demand and not demand.answer:
            yield b"".join(self._announce())
        answer = await rendering
        if item := await reply.item():
            if not self._compacting:
                yield b"".join(self._announce())
            self._compacting = False
            yield self._event("response.output_item.done", output_index=0, item=item)
        if answer is None:
            yield self._event("response.completed", response=await reply.finish(None))
            return
        async for event in answer:
            if event.type in _OPENING:
                if not self._response:
                    yield b"".join(self._open(reply.linked(_dump(event.response))))
            elif event.type in _CLOSING:
                response = await reply.finish(_dump(event.response))
                yield self._event(event.type, response=response)
            else:
                event.sequence_number = next(self._numbers)
                if item and hasattr(event, "output_index"):
                    event.output_index += 1
                data = event.model_dump_json(by_alias=True)
                yield f"event: {event.type}\ndata: {data}\n\n".encode()

    def _open(self, response: Json) -> Iterator[bytes]:
        self._response = response
        return (self._event(kind, response=response) for kind in _OPENING)

    def _announce(self) -> Iterator[bytes]:
        self._compacting = True
        item = {"id": self._reply.item_id, "type": "compaction", "encrypted_content": ""}
        yield self._event("response.output_item.added", output_index=0, item=item)
        yield self.ping()

    def _event(self, kind: str, **fields: Any) -> bytes:
        return sse({"type": kind, "sequence_number": next(self._numbers), **fields})


def _dump(response: Any) -> Json:
    dumped: Json = response.model_dump(mode="json", by_alias=True)
    return dumped
