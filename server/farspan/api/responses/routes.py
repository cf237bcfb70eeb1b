"""The Responses routes that render a conversation."""

import asyncio
import time
from dataclasses import replace
from typing import Any, Literal

from fastapi import APIRouter, Depends, Request, Response
from vllm.entrypoints.openai.responses.protocol import ResponsesRequest
from vllm.entrypoints.serve.utils.api_utils import validate_json_request
from vllm.renderers import TokenizeParams
from vllm.renderers.inputs.preprocess import extract_prompt_len

from farspan.api.calls import cancellable, handler_of, opened
from farspan.api.capsule import Capsules
from farspan.api.fields import Json, read_options
from farspan.api.refusals import accepted
from farspan.api.replies import json_reply
from farspan.api.responses import background, stored
from farspan.api.responses.events import Events
from farspan.api.responses.reading import Options, as_compaction, read
from farspan.api.responses.reply import Reply
from farspan.api.services import services
from farspan.api.validation import validate
from farspan.api.waiting import Wait
from farspan.errors import HandedOver
from farspan.store.tiers import Chain

router = APIRouter(dependencies=[Depends(validate_json_request)])
_HANDLER = "openai_serving_responses"


class _Uncut(ResponsesRequest):
    def build_tok_params(self, model_config: Any) -> TokenizeParams:
        params = super().build_tok_params(model_config)
        return replace(params, max_total_tokens=None, truncate_prompt_tokens=None)


async def create(raw_request: Request) -> Response:
    await validate_json_request(raw_request)
    if background.is_for_vllm(raw_request):
        return await background.create(raw_request)
    return await _create(raw_request=raw_request)


@cancellable
async def _create(raw_request: Request) -> Response:
    reply = await _prepare(raw_request, "create")
    wait = _wait(reply, raw_request)
    if reply.request.stream:
        events = Events(reply)
        return await wait.stream(_call(reply, raw_request), events.stream, events.ping)

    async def whole() -> Json:
        answer = await _call(reply, raw_request)
        return await reply.finish(answer and answer.model_dump(mode="json", by_alias=True))

    return await wait.json(whole())


@router.post("/v1/responses/compact")
@cancellable
async def compact(raw_request: Request) -> Response:
    reply = await _prepare(raw_request, "compact")

    async def compacted() -> Json:
        await _call(reply, raw_request)
        return {
            "id": reply.request.request_id,
            "object": "response.compaction",
            "created_at": int(time.time()),
            "output": [await reply.item()],
            "usage": reply.summary_usage(),
        }

    return await _wait(reply, raw_request).json(compacted())


@router.post("/v1/responses/input_tokens")
@cancellable
async def input_tokens(raw_request: Request) -> Response:
    tokens = await _count((await _prepare(raw_request, "count")).request, raw_request)
    return json_reply({"object": "response.input_tokens", "input_tokens": tokens})


async def _prepare(raw_request: Request, task: Literal["create", "compact", "count"]) -> Reply:
    (exchange, body), shared = opened(), services(raw_request)
    options, earlier = read_options(Options, body), Chain()
    if options.previous_response_id is not None:
        earlier = await stored.load(
            raw_request, options.previous_response_id, "previous_response_id", history=True
        )
    capsules = Capsules(shared.sealer, exchange.owner, "compaction item")

    def translate() -> Reply:
        asked = as_compaction(body, earlier.turns) if task == "compact" else body
        reading = read(asked, options, earlier.turns, capsules)
        exchange.resumed, exchange.demand = (
            reading.resumed,
            None if task == "count" else reading.demand,
        )
        shared.check_compaction(exchange, reading.demanded_by)
        request = validate(ResponsesRequest, reading.fields)
        return Reply(exchange, shared, capsules, options, earlier, reading, request)

    return await asyncio.to_thread(translate)


async def _call(reply: Reply, raw_request: Request) -> Any:
    """vLLM's response or its events, or None if the request ends with the compaction."""
    try:
        handler = handler_of(raw_request, _HANDLER)
        return accepted(await handler.create_responses(reply.request, raw_request))
    except HandedOver:
        return None


async def _count(request: ResponsesRequest, raw_request: Request) -> int:
    """Count without compacting. This alters `request`, which must not be answered afterwards."""
    handler = handler_of(raw_request, _HANDLER)
    accepted(await handler._check_model(request))
    request.__class__ = _Uncut
    rendered = await raw_request.app.state.online_renderer.render_responses(
        request, tool_server=handler.tool_server, skip_mm_cache=True
    )
    return int(extract_prompt_len(handler.model_config, accepted(rendered).engine_input))


def _wait(reply: Reply, raw_request: Request) -> Wait:
    async def count() -> int:
        request = await asyncio.to_thread(validate, ResponsesRequest, reply.reading.fields)
        return await _count(request, raw_request)

    return Wait(reply.exchange.demand, reply.services.settings.keep_alive_seconds, count)
