"""Words a refusal in the protocol of the route that was called."""

import time
import uuid
from typing import TypeVar

import msgspec
from fastapi import Request
from fastapi.exceptions import RequestValidationError
from starlette.responses import JSONResponse, Response
from starlette.types import Scope
from vllm.entrypoints.anthropic.protocol import translate_error_type
from vllm.entrypoints.serve.engine.protocol import ErrorResponse
from vllm.entrypoints.serve.exception_handling.error_response import create_error_response
from vllm.entrypoints.serve.exception_handling.handlers.validation import (
    validation_exception_handler,
)

from farspan.api.fields import Json
from farspan.api.replies import sse
from farspan.engine.frontend.rendering import logger
from farspan.errors import PromptTooLong, RequestError
from farspan.exchange import current_exchange

T = TypeVar("T")


class Relayed(RequestError):
    """An error of vLLM's."""

    def __init__(self, reply: ErrorResponse) -> None:
        super().__init__(reply.error.message)
        self.reply, self.status, self.param = reply, reply.error.code, reply.error.param


def accepted(result: T | ErrorResponse) -> T:
    """vLLM's handlers raise some of their errors and return others. This raises those too."""
    if isinstance(result, ErrorResponse):
        raise Relayed(result)
    return result


def as_refusal(error: Exception) -> RequestError:
    if isinstance(error, RequestError):
        return error
    relayed = Relayed(create_error_response(error))
    if relayed.status >= 500:
        logger.error("A request failed", exc_info=error)
    return relayed


async def schema_refusal(error: RequestValidationError, request: Request) -> RequestError:
    reply = await validation_exception_handler(request, error)
    return Relayed(ErrorResponse(**msgspec.json.decode(reply.body)))


def refusal(error: RequestError, scope: Scope) -> Response:
    path = scope["path"]
    exchange = current_exchange.get()
    body = exchange.body if exchange and isinstance(exchange.body, dict) else {}
    if isinstance(error, PromptTooLong) and path.endswith("/v1/responses") and body.get("stream"):
        return _failed_stream(error, body.get("model"))
    if "/v1/messages" in path:
        content = anthropic_error(error)
    elif isinstance(error, Relayed):
        content = error.reply.model_dump()
    else:
        kind = "server_error" if error.status >= 500 else "invalid_request_error"
        fault = {"message": str(error), "type": kind, "param": error.param, "code": error.code}
        content = {"error": fault}
    return JSONResponse(content, error.status, error.headers)


def anthropic_error(error: RequestError) -> Json:
    fault: Json = {"type": translate_error_type(error.status), "message": str(error)}
    if error.error_code:
        fault["details"] = {"error_code": error.error_code}
    return {"type": "error", "error": fault}


def blank_response(response_id: str, model: str | None) -> Json:
    """The least that OpenAI's SDK takes for a response."""
    return {
        "id": response_id,
        "object": "response",
        "created_at": int(time.time()),
        "status": "in_progress",
        "model": model or "",
        "output": [],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
    }


def failed(response: Json, error: RequestError) -> Json:
    if isinstance(error, PromptTooLong):
        code = error.code
    else:  # Codex tries again after any code that it does not know
        code = "server_error" if error.status >= 500 else "invalid_prompt"
    return response | {"status": "failed", "error": {"code": code, "message": str(error)}}


def _failed_stream(error: PromptTooLong, model: str | None) -> Response:
    """Codex recognises an overflow only in this form. To it a 400 is any bad request."""
    response = blank_response(f"resp_{uuid.uuid4().hex}", model)
    states = {"response.created": response, "response.failed": failed(response, error)}
    events = (
        sse({"type": kind, "sequence_number": number, "response": state})
        for number, (kind, state) in enumerate(states.items())
    )
    return Response(b"".join(events), media_type="text/event-stream")
