"""The Messages routes."""

import asyncio
import functools

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from vllm.entrypoints.anthropic.protocol import (
    AnthropicCountTokensRequest,
    AnthropicMessagesRequest,
)
from vllm.entrypoints.serve.utils.api_utils import validate_json_request

from farspan.api.calls import Handler, cancellable
from farspan.api.fields import Json
from farspan.api.messages.blocks import check_compactable, plain
from farspan.api.messages.call import Call
from farspan.api.messages.content import role_of
from farspan.api.messages.options import check_on_demand
from farspan.api.messages.reply import PING, Reply
from farspan.api.refusals import as_refusal, refusal, schema_refusal
from farspan.api.replies import json_reply
from farspan.api.waiting import Wait
from farspan.compaction.report import Report, Stage


def _in_anthropics_words(handler: Handler) -> Handler:
    @functools.wraps(handler)
    async def worded(raw_request: Request) -> Response:
        try:
            await validate_json_request(raw_request)
            return await handler(raw_request)
        except RequestValidationError as error:
            return refusal(await schema_refusal(error, raw_request), raw_request.scope)
        except Exception as error:
            return refusal(as_refusal(error), raw_request.scope)

    return worded


@cancellable
@_in_anthropics_words
async def create(raw_request: Request) -> Response:
    call = Call(raw_request)
    exchange, options, request = (
        call.exchange,
        call.options,
        await call.read(AnthropicMessagesRequest),
    )
    before, after = call.conversation.before, call.conversation.after
    if options.compaction:
        check_on_demand(call.body)
        check_compactable(before + after)
    edited = await call.edit()
    messages = before + edited.messages
    if edited.applied:
        request = await asyncio.to_thread(call.request_with, AnthropicMessagesRequest, messages)
        sizes, window = (edited.tokens_before, edited.tokens_after), call.window
        stages = (Stage("clear", *sizes),)
        exchange.report = Report(True, window, *sizes, len(messages), len(messages), stages=stages)
    exchange.demand = options.demand
    call.services.check_compaction(
        exchange, "compaction" if options.compaction else "context_management"
    )

    applied = edited.applied if options.context_management else None
    signed = options.compaction is not None
    reply = Reply(
        exchange,
        call.blocks,
        messages,
        request.model,
        request.max_tokens,
        call.window,
        signed,
        applied,
    )
    seconds = call.services.settings.keep_alive_seconds
    wait = Wait(exchange.demand, seconds, lambda: call.count_messages(messages))
    if request.stream:
        return await wait.stream(call.answer(request), reply.stream, lambda: PING)

    async def whole() -> Json:
        answer = await call.answer(request)
        return await reply.whole(answer and answer.model_dump(exclude_none=True))

    return await wait.json(whole())


@cancellable
@_in_anthropics_words
async def count_tokens(raw_request: Request) -> Response:
    call = Call(raw_request)
    request = await call.read(AnthropicCountTokensRequest)
    edited = await call.edit()
    original = edited.tokens_before or await call.count(request)
    tokens = edited.tokens_after or original
    if sum(role_of(message) != "system" for message in call.conversation.before) > 1:
        call.exchange.resumed = None  # the originals came too, so they can be counted
        original = await call.count_messages(plain(call.body["messages"]))
    return json_reply(
        {"input_tokens": tokens, "context_management": {"original_input_tokens": original}}
    )
