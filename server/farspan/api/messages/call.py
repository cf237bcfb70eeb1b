"""One Messages request, on its way to vLLM's handler."""

import asyncio
import copy
from typing import Any

from fastapi import Request
from vllm.entrypoints.anthropic.protocol import (
    AnthropicCountTokensRequest,
    AnthropicMessagesRequest,
)

from farspan.api.calls import handler_of, opened
from farspan.api.capsule import Capsules
from farspan.api.fields import Json, read_options
from farspan.api.messages.blocks import Blocks, Conversation
from farspan.api.messages.clearing import clear_system_messages
from farspan.api.messages.edits import Edited, apply_edits
from farspan.api.messages.options import Options
from farspan.api.refusals import accepted
from farspan.api.services import services
from farspan.api.validation import Model, validate
from farspan.errors import HandedOver


class Call:
    def __init__(self, raw_request: Request) -> None:
        self._raw_request = raw_request
        self._handler = handler_of(raw_request, "anthropic_serving_messages")
        self.window: int = self._handler.model_config.max_model_len
        self.services = services(raw_request)
        self.exchange, self.body = opened()
        self.options = read_options(Options, self.body)
        capsules = Capsules(self.services.sealer, self.exchange.owner, "compaction block")
        self.blocks = Blocks(capsules, self._handler._merge_inline_system)
        self.conversation = Conversation([], [])

    async def read(self, model: type[Model]) -> Model:
        """vLLM's form of the request, with its block resumed and before any edit."""

        def translate() -> Model:
            if not isinstance(messages := self.body.get("messages"), list):
                return validate(model, self.body)
            self.conversation = found = self.blocks.read(clear_system_messages(messages))
            self.exchange.resumed = found.resumed
            self.services.check_compaction(self.exchange, "messages")
            return self.request_with(model, found.before + found.after)

        return await asyncio.to_thread(translate)

    def request_with(self, model: type[Model], messages: list[Any]) -> Model:
        return validate(model, self.body | {"messages": messages})

    async def edit(self) -> Edited:
        before, after = self.conversation.before, self.conversation.after
        return await apply_edits(
            after, self.options.clearing, lambda edited: self.count_messages(before + edited)
        )

    async def count_messages(self, messages: list[Json]) -> int:
        request = await asyncio.to_thread(self.request_with, AnthropicCountTokensRequest, messages)
        return await self.count(request)

    async def count(self, request: AnthropicCountTokensRequest) -> int:
        """By vLLM's handler, with the renderer that never compacts, and up to the body limit."""
        counter = copy.copy(self._handler)
        counter.online_renderer = self._raw_request.app.state.online_renderer
        counter.max_tokenize_tokens = None
        return int(accepted(await counter.count_tokens(request, self._raw_request)).input_tokens)

    async def answer(self, request: AnthropicMessagesRequest) -> Any:
        """vLLM's message or its events, or None if the request ends with the compaction."""
        try:
            return accepted(await self._handler.create_messages(request, self._raw_request))
        except HandedOver:
            return None
