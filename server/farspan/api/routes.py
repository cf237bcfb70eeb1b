"""Which of vLLM's routes farspan takes over, and which it adds."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import StreamingResponse
from fastapi.routing import APIRoute
from vllm.entrypoints.serve.utils.sse_keep_alive import SSE_KEEP_ALIVE_COMMENT

from farspan.api import gate, models
from farspan.api.messages import routes as messages
from farspan.api.replies import KeptAlive
from farspan.api.responses import routes as responses
from farspan.api.responses import stored
from farspan.api.services import services
from farspan.api.validation import failing_fast, validate
from farspan.exchange import current_exchange

_HANDLERS: dict[str, Callable[..., Awaitable[Response]] | None] = {
    "/v1/chat/completions": None,
    "/v1/completions": None,
    "/v1/responses": responses.create,
    "/v1/messages": messages.create,
    "/v1/messages/count_tokens": messages.count_tokens,
}
"""None stands for vLLM's own."""


def attach(app: FastAPI) -> None:
    """vLLM's endpoints are registered again, so that their schemas stay in `/openapi.json`."""
    stock = [route for route in app.routes if isinstance(route, APIRoute)]
    for route in stock:
        if route.path in _HANDLERS:
            app.router.add_api_route(
                route.path,
                route.endpoint,
                methods=route.methods,
                dependencies=route.dependencies,
                responses=route.responses,
                response_model=route.response_model,
                openapi_extra=route.openapi_extra,
                route_class_override=_TakenOver,
            )
    if any(route.path == "/v1/responses" for route in stock):
        app.include_router(responses.router)
        app.include_router(stored.router)
    app.include_router(models.router)
    gate.count_refusals(app)


class _TakenOver(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        stock, ours = super().get_route_handler(), _HANDLERS[self.path]
        model: Any = self.dependant.body_params[0].field_info.annotation
        failing_fast(model)  # built now, and not during the first request

        async def handle(request: Request) -> Response:
            exchange = current_exchange.get()
            if ours:
                return await ours(raw_request=request)
            if exchange and isinstance(exchange.body, dict):
                # FastAPI takes this for the parsed body, and passes a model instance unchecked.
                request._json = await asyncio.to_thread(validate, model, exchange.body)
            return _kept_alive(await stock(request), services(request).settings.keep_alive_seconds)

        return handle


def _kept_alive(reply: Response, seconds: float) -> Response:
    if not isinstance(reply, StreamingResponse):
        return reply
    kept = KeptAlive(reply.body_iterator, SSE_KEEP_ALIVE_COMMENT.encode, seconds)
    kept.raw_headers, kept.background = reply.raw_headers, reply.background
    return kept
