"""vLLM's background mode. Its responses stay in vLLM's memory, and farspan notes whose they are."""

import asyncio
import uuid

from fastapi import Request, Response
from vllm.entrypoints.openai.responses import api_router
from vllm.entrypoints.openai.responses.protocol import ResponsesRequest

from farspan.api.calls import current, opened
from farspan.api.services import services
from farspan.api.validation import validate
from farspan.errors import BadField


def holds(request: Request, response_id: object) -> bool:
    owners = services(request).background_owners
    return isinstance(response_id, str) and owners.get(response_id) == current().owner


def is_for_vllm(request: Request) -> bool:
    _, body = opened()
    return bool(body.get("background")) or holds(request, body.get("previous_response_id"))


async def create(request: Request) -> Response:
    exchange, body = opened()
    if body.get("context_management"):
        raise BadField("context_management", "'context_management' does not work in the background")
    previous = body.get("previous_response_id")
    if previous is not None and not holds(request, previous):
        message = "in the background, 'previous_response_id' must name a background response"
        raise BadField("previous_response_id", message)
    named = body | {"request_id": f"resp_{uuid.uuid4().hex}"}  # a chosen id could be another's
    parsed = await asyncio.to_thread(validate, ResponsesRequest, named)
    reply: Response = await api_router.create_responses(parsed, request)
    if reply.status_code == 200:
        services(request).background_owners[parsed.request_id] = exchange.owner
    return reply
