"""What each request passes first: draining, the key, the limits, the compaction header."""

import asyncio
import time

from fastapi import FastAPI
from prometheus_fastapi_instrumentator.middleware import PrometheusInstrumentatorMiddleware
from pydantic import ValidationError
from starlette._utils import get_route_path
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from farspan.api import body, retention
from farspan.api.access import within_budget
from farspan.api.draining import Drain
from farspan.api.fields import refuse_unread
from farspan.api.refusals import refusal
from farspan.api.replies import HEADER
from farspan.api.validation import check_messages
from farspan.errors import Draining, RequestError
from farspan.exchange import Exchange, current_exchange
from farspan.settings import RequestOptions, complaint, process_settings
from farspan.web import pages


class Gate:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._settings, self._drain = process_settings(), Drain()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        state = scope["app"].state
        if scope["type"] == "lifespan":
            if not hasattr(state, "farspan_counts"):
                # vLLM only logs a plugin that fails to load, and would serve on without it.
                await receive()
                reason = "farspan's endpoint plugin did not load: see the error above"
                await send({"type": "lifespan.startup.failed", "message": reason})
                raise RuntimeError(reason)
            with self._drain.watching(state):
                return await self._app(scope, receive, send)
        path = get_route_path(scope)
        if self._drain.begun and path != "/metrics" and scope["type"] == "http":
            return await refusal(Draining(), scope)(scope, receive, send)
        if path in ("/health", *pages.FILES):  # these need no key
            return await self._app(scope, receive, send)
        with self._drain.request():
            await self._exchange(scope, receive, send)

    async def _exchange(self, scope: Scope, receive: Receive, send: Send) -> None:
        state, exchange = scope["app"].state, Exchange(time.time())
        token = current_exchange.set(exchange)
        try:
            exchange.tenant = state.farspan_access.tenant(scope)
            if scope["type"] == "http":
                receive = await self._admit(scope, receive, exchange)
        except ClientDisconnect:
            pass
        except RequestError as error:
            await refusal(error, scope)(scope, receive, send)
        else:
            if get_route_path(scope).startswith("/metrics"):
                await state.farspan_counts.refresh()
            send = _reporting(send, exchange, state.farspan_sparse)
            await within_budget(self._app, exchange, scope, receive, send)
        finally:
            current_exchange.reset(token)
            while exchange.afterwards:
                exchange.afterwards.pop()()

    async def _admit(self, scope: Scope, receive: Receive, exchange: Exchange) -> Receive:
        """Read and check the body. The result hands it on as if it had not been read."""
        headers = Headers(scope=scope)
        data = await body.read(receive, headers, self._settings.max_body_mib)
        if data and "json" in headers.get("content-type", "json").lower():
            exchange.body = await asyncio.to_thread(body.parse, data, self._settings.max_items)
        if isinstance(exchange.body, dict) and exchange.body.get("farspan") is not None:
            try:
                exchange.options = RequestOptions.model_validate(exchange.body["farspan"])
            except ValidationError as error:
                fault = complaint(error.errors()[0])
                raise RequestError(f"in the 'farspan' field, {fault}") from None
        refuse_unread(get_route_path(scope), exchange.body)
        exchange.retention = retention.read(get_route_path(scope), exchange.body)
        await check_messages(get_route_path(scope), exchange.body)
        unread: list[Message] = [{"type": "http.request", "body": data}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        return replay


def count_refusals(app: FastAPI) -> None:
    """Put vLLM's HTTP metrics outside the gate, so that they count the replies that clients get."""
    build = app.build_middleware_stack

    def reordered() -> ASGIApp:
        metering: object = PrometheusInstrumentatorMiddleware
        app.user_middleware.sort(key=lambda middleware: middleware.cls is not metering)
        return build()

    app.build_middleware_stack = reordered  # type: ignore[method-assign]


def _reporting(send: Send, exchange: Exchange, approximates: bool) -> Send:
    async def report(message: Message) -> None:
        if message["type"] == "http.response.start":
            if exchange.report:
                MutableHeaders(scope=message)[HEADER] = exchange.report.header
            if approximates:
                MutableHeaders(scope=message)["x-farspan-attention"] = "sparse"
        await send(message)

    return report
