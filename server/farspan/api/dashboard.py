"""The dashboard's route: a preview of compaction. Its live figures come from `/metrics`."""

import asyncio
from contextlib import suppress
from typing import Any

import msgspec
from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.serve.utils.api_utils import with_cancellation

from farspan.api.refusals import accepted
from farspan.api.services import services
from farspan.api.validation import validate
from farspan.compaction.messages import read_messages, read_tools
from farspan.compaction.preview import Preview
from farspan.engine.frontend.previewing import Previewer
from farspan.errors import BadField, RequestError
from farspan.exchange import current_exchange
from farspan.planning import PlanError, quantities
from farspan.settings import complaint

_AT_ONCE = asyncio.Semaphore(2)
"""No budget pays for a preview, and it shares the interpreter with requests that are waited for."""
_BODY = {
    "required": True,
    "content": {
        "application/json": {
            "schema": {"type": "object", "description": "A Chat Completions request"}
        }
    },
}

_router = APIRouter(tags=["compaction"])


def add_routes(app: FastAPI) -> None:
    app.include_router(_router)


@_router.post(
    "/v1/compaction/preview", response_model=Preview, openapi_extra={"requestBody": _BODY}
)
@with_cancellation  # type: ignore[untyped-decorator]
async def preview_compaction(raw_request: Request, window: str | None = None) -> Response:
    """What compaction would keep, shorten and fold, in the server's window or in `window` tokens.

    No model is called, and nothing is stored.
    """
    exchange, chat = (
        current_exchange.get(),
        getattr(raw_request.app.state, "openai_serving_chat", None),
    )
    if not (exchange and chat and services(raw_request).has_seam):
        raise RequestError("there is nothing to preview: this model's requests are not compacted")
    if not chat.online_renderer.fitter.compacts(exchange):
        raise RequestError(
            "there is nothing to preview: --compaction or farspan.compaction is 'off'"
        )
    previewer = Previewer(chat.online_renderer.fitter, _read_window(window))
    async with _AT_ONCE:
        request = await asyncio.to_thread(_read_request, exchange.body)
        accepted(await previewer.behind(chat.online_renderer).render_chat(request))
    if previewer.preview is None:
        raise RequestError(
            "there is nothing to preview: 'truncate_prompt_tokens' or token ids in "
            "'kv_transfer_params' take the place of compaction"
        )
    content = await asyncio.to_thread(msgspec.json.encode, previewer.preview)
    return Response(content, media_type="application/json")


def _read_window(text: str | None) -> int | None:
    if text is None:
        return None
    with suppress(PlanError):
        if 0 < (tokens := quantities.tokens(text)) <= quantities.MAX_TOKENS:
            return tokens
    raise BadField(
        "window",
        f"window is {quantities.quoted(text)}: give 1 to {quantities.MAX_TOKENS:,} tokens, "
        "such as 8192 or 32K",
    )


def _read_request(body: Any) -> ChatCompletionRequest:
    """Each fault gets one line, where vLLM would list every kind of message that it is not."""
    messages = body.get("messages") if isinstance(body, dict) else None
    if not isinstance(messages, list) or not messages:
        raise BadField(
            "messages",
            "a preview takes a Chat Completions request: a JSON object with a list of 'messages'",
        )
    if body.get("system"):
        raise BadField(
            "system",
            "a preview takes a Chat Completions request, which has no 'system' field: make it the "
            "first message",
        )
    read_messages(messages)
    read_tools(body.get("tools"))
    try:
        request = validate(ChatCompletionRequest, body)
    except RequestValidationError as error:
        raise _refusal(error.errors()[0]) from None
    wires: list[Any] = []
    for message in request.messages:
        try:  # pydantic checks parts and calls only as they are read
            wires += read_messages([message])
        except ValidationError:
            raise _not_a_message(len(wires)) from None
    request.messages = wires
    return request


def _refusal(fault: dict[str, Any]) -> RequestError:
    match fault["loc"][1:]:
        case ("messages", int(index), *_):
            return _not_a_message(index)
        case (int(), _, *within):  # vLLM reads a message's calls itself, and loses the place
            return BadField("messages", f"in a tool call, {complaint(fault | {'loc': within})}")
    return RequestError(complaint(fault | {"loc": fault["loc"][1:]}))


def _not_a_message(index: int) -> BadField:
    return BadField(
        "messages",
        f"messages[{index}] is not a message of Chat Completions: check its fields, parts and "
        "calls. A preview does not read the blocks and items of other protocols",
    )
