"""Words a refusal in the protocol of the route that was called."""

import time
import uuid
from typing import Any

import msgspec
from starlette.responses import JSONResponse, Response
from starlette.types import Scope
from vllm.entrypoints.anthropic.protocol import translate_error_type

from farspan import exchange
from farspan.errors import PromptTooLong, RequestError


def refusal(error: RequestError, scope: Scope) -> Response:
    path, message = scope["path"], str(error)
    now = exchange.current.get()
    body = now.body if now and isinstance(now.body, dict) else {}
    if isinstance(error, PromptTooLong) and path.endswith("/v1/responses") and body.get("stream"):
        return _failed_stream(error, body.get("model"))
    content: dict[str, Any]
    if "/v1/messages" in path:
        kind = translate_error_type(error.status)
        content = {"type": "error", "error": {"type": kind, "message": message}}
    else:
        fault = {"type": "invalid_request_error", "param": None, "code": error.code}
        content = {"error": {"message": message, **fault}}
    headers = {"www-authenticate": "Bearer"} if error.status == 401 else None
    return JSONResponse(content, error.status, headers)


def _failed_stream(error: PromptTooLong, model: str | None) -> Response:
    """Codex recognises an overflow only in this form. To it a 400 is any bad request."""
    response = {
        "id": f"resp_{uuid.uuid4().hex}",
        "object": "response",
        "created_at": int(time.time()),
        "model": model or "",
        "output": [],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
    }
    failure = {"status": "failed", "error": {"code": error.code, "message": str(error)}}
    states: dict[str, Any] = {
        "response.created": {"status": "in_progress"},
        "response.failed": failure,
    }
    events = (
        b"event: %s\ndata: %s\n\n"
        % (
            kind.encode(),
            msgspec.json.encode({"type": kind, "sequence_number": n, "response": response | state}),
        )
        for n, (kind, state) in enumerate(states.items())
    )
    return Response(b"".join(events), media_type="text/event-stream")
