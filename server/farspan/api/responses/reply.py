"""One response: vLLM's, with the compaction item and its usage added, and then kept."""

import asyncio
import uuid
from dataclasses import dataclass, field

import msgspec
from vllm.entrypoints.openai.responses.protocol import ResponsesRequest

from farspan.api.capsule import Capsules
from farspan.api.fields import Json
from farspan.api.refusals import blank_response
from farspan.api.responses import compaction_items
from farspan.api.responses.reading import Options, Reading
from farspan.api.services import Services
from farspan.compaction.handover import Handover
from farspan.exchange import Exchange
from farspan.store.responses import Turn
from farspan.store.tiers import Chain

_ECHOED = {"instructions", "metadata", "reasoning", "text", "tool_choice", "tools", "truncation"}


@dataclass
class Reply:
    exchange: Exchange
    services: Services
    capsules: Capsules
    options: Options
    earlier: Chain
    reading: Reading
    request: ResponsesRequest
    item_id: str = field(default_factory=lambda: f"cmp_{uuid.uuid4().hex}")
    _item: Json | None = None

    def blank(self) -> Json:
        """The response before vLLM has made one, or where it makes none."""
        echo = self.request.model_dump(mode="json", by_alias=True, include=_ECHOED)
        return self.linked(blank_response(self.request.request_id, self.request.model) | echo)

    def linked(self, response: Json) -> Json:
        return response | {"previous_response_id": self.options.previous_response_id}

    async def item(self) -> Json | None:
        """The compaction item, if this request made one."""
        if self._item is None and self.exchange.handover:
            content = await asyncio.to_thread(self._seal, self.exchange.handover)
            self._item = {"id": self.item_id, "type": "compaction", "encrypted_content": content}
        return self._item

    def summary_usage(self) -> Json:
        """It is all zeros if the model was not asked."""
        if (summary := self.exchange.summary) is None:
            return _usage(0)
        return _usage(summary.input_tokens, summary.cached_tokens, summary.output_tokens)

    async def finish(self, answer: Json | None) -> Json:
        """The final response, from vLLM's if there was one. It is kept before it is sent."""
        if answer is None:
            left = self.exchange.report.tokens_after if self.exchange.report else 0
            answer = self.blank() | {"status": "completed", "usage": _usage(left)}
        response = self.linked(answer)
        if item := await self.item():
            response["output"] = [item, *response["output"]]
            response["usage"] = response["usage"] | {"compaction": self.summary_usage()}
        await self._keep(response)
        return response

    def _seal(self, handover: Handover) -> str:
        own, history, given = self.reading.own, self.reading.history, self.reading.fields["input"]
        label = compaction_items.label(own, history, own if isinstance(given, str) else given)
        return self.capsules.seal(label, handover)

    async def _keep(self, response: Json) -> None:
        def chain() -> list[Turn]:
            given, output = map(msgspec.json.encode, (self.reading.own, response["output"]))
            rest = msgspec.json.encode(response | {"output": None})
            return [*self.earlier.turns, Turn(given, output, rest)]

        responses, default = self.services.responses, self.services.settings.store_default
        unsaid = self.options.store is None and default != "off"
        if self.options.store or (unsaid and (self.earlier.durable or default == "database")):
            await responses.store(self.exchange.owner, response["id"], chain)
        elif unsaid:
            responses.remember(self.exchange.owner, response["id"], chain)


def _usage(given: int, cached: int = 0, written: int = 0) -> Json:
    return {
        "input_tokens": given,
        "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": 0},
        "output_tokens": written,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": given + written,
    }
