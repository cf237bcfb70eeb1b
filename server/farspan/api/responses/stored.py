"""The routes that read and delete a stored response."""

import asyncio
from typing import Annotated, Literal

import msgspec
from fastapi import APIRouter, Query, Request, Response
from vllm.entrypoints.openai.responses import api_router

from farspan.api.calls import current
from farspan.api.replies import json_reply
from farspan.api.responses import background, listing
from farspan.api.services import services
from farspan.errors import BadField, NotFound
from farspan.store.tiers import Chain

router = APIRouter(prefix="/v1/responses/{response_id}")


async def load(request: Request, response_id: str, param: str, *, history: bool) -> Chain:
    chain = await services(request).responses.load(current().owner, response_id, history=history)
    if chain is None:
        raise _missing(response_id, param)
    return chain


@router.get("")
async def retrieve(
    response_id: str, raw_request: Request, starting_after: int | None = None, stream: bool = False
) -> Response:
    if background.holds(raw_request, response_id):
        reply: Response = await api_router.retrieve_responses(
            response_id, raw_request, starting_after, stream
        )
        return reply
    [turn] = (await load(raw_request, response_id, "response_id", history=False)).turns
    if stream:
        raise BadField("stream", "only a background response can be streamed again")
    response = msgspec.json.decode(turn.reply or b"{}")
    return json_reply(response | {"output": msgspec.Raw(turn.output)})


@router.delete("")
async def delete(response_id: str, raw_request: Request) -> Response:
    if background.holds(raw_request, response_id):
        raise BadField("response_id", "vLLM holds a background response until the server stops")
    if not await services(raw_request).responses.delete(current().owner, response_id):
        raise _missing(response_id, "response_id")
    return json_reply({"id": response_id, "object": "response.deleted", "deleted": True})


@router.post("/cancel")
async def cancel(response_id: str, raw_request: Request) -> Response:
    if not background.holds(raw_request, response_id):
        await load(raw_request, response_id, "response_id", history=False)
        raise BadField("response_id", "only a background response can be cancelled")
    reply: Response = await api_router.cancel_responses(response_id, raw_request)
    return reply


@router.get("/input_items")
async def input_items(
    response_id: str,
    raw_request: Request,
    after: str | None = None,
    limit: Annotated[int, Query(ge=1, le=100)] = 20,
    order: Literal["asc", "desc"] = "desc",
) -> Response:
    chain = await load(raw_request, response_id, "response_id", history=True)
    return json_reply(await asyncio.to_thread(listing.page, chain.turns, after, limit, order))


def _missing(response_id: str, param: str) -> NotFound:
    return NotFound(
        param,
        "previous_response_not_found" if param == "previous_response_id" else "not_found",
        f"Response with id {response_id[:100]!r} not found. It was not stored for this API key, "
        "or was deleted, or has expired or made room for newer ones. Only a response made with "
        "'store': true outlives the server's process.",
    )
