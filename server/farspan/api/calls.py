"""What each of farspan's own route handlers begins with."""

import functools
from collections.abc import Awaitable, Callable
from typing import Any

from fastapi import Request, Response
from vllm.entrypoints.serve.utils.api_utils import load_aware_call, with_cancellation

from farspan.api.fields import Json
from farspan.api.refusals import refusal
from farspan.errors import RequestError
from farspan.exchange import Exchange, current_exchange

Handler = Callable[..., Awaitable[Response]]


def cancellable(handler: Handler) -> Handler:
    """As vLLM wraps its own: it counts as load, and ends when the client has gone."""

    @functools.wraps(handler)
    async def refusing(raw_request: Request) -> Response:
        try:
            return await handler(raw_request)
        except RequestError as error:  # raised after a disconnect, it would be logged as lost
            return refusal(error, raw_request.scope)

    wrapped: Handler = with_cancellation(load_aware_call(refusing))  # type: ignore[no-untyped-call]
    return wrapped


def current() -> Exchange:
    exchange = current_exchange.get()
    assert exchange is not None, "the gate opens an exchange for each request"
    return exchange


def opened() -> tuple[Exchange, Json]:
    """The exchange, and the body that the gate has parsed."""
    exchange = current()
    if not isinstance(exchange.body, dict):
        raise RequestError("the request body must be a JSON object")
    return exchange, exchange.body


def handler_of(request: Request, name: str) -> Any:
    if (handler := getattr(request.app.state, name, None)) is None:
        raise NotImplementedError(f"the model does not support {request.url.path}")
    return handler
