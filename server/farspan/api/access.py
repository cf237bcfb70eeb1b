"""Whose request this is, whether they may make it, and whether their budget lets it start."""

from collections.abc import Sequence
from pathlib import Path

from starlette._utils import get_route_path
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from farspan.api.refusals import refusal
from farspan.errors import Forbidden, Unauthorized
from farspan.exchange import Exchange
from farspan.tenants import Keys, Tenant

_FOR_TENANTS = (
    "/v1/",
    "/v2/",
    "/cohere/",
    "/tokenize",
    "/detokenize",
    "/invocations",
    "/pooling",
    "/classify",
    "/score",
    "/rerank",
    "/ping",
    "/version",
    "/openapi.json",
)
"""Every other route is an operator's, and so is any that a later vLLM adds outside these."""
_NOT_FOR_TENANTS = "/v1/load_lora_adapter", "/v1/unload_lora_adapter"


class Access:
    def __init__(self, keys_file: Path | None, vllm_keys: Sequence[str | None]) -> None:
        self._vllm_keys = [key for key in vllm_keys if key]
        self.keys = Keys(keys_file, self._vllm_keys)

    def tenant(self, scope: Scope) -> Tenant | None:
        """None where no key is needed."""
        headers = MutableHeaders(scope=scope)
        # The CORS middleware answers a preflight itself, and a browser sends no key with one.
        preflight = scope.get("method") == "OPTIONS" and (
            "origin" in headers and "access-control-request-method" in headers
        )
        if not self.keys.required or preflight:
            return None
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        offered = bearer if scheme.lower() == "bearer" else "", headers.get("x-api-key", "")
        if (tenant := next(filter(None, map(self.keys.holder, offered)), None)) is None:
            raise Unauthorized(
                "a valid API key is needed, as 'Authorization: Bearer KEY' or 'x-api-key'"
            )
        path = get_route_path(scope)
        is_open = path.startswith(_FOR_TENANTS) and not path.startswith(_NOT_FOR_TENANTS)
        if not is_open and not tenant.operator:
            raise Forbidden(f"this route needs an operator's key, and {tenant.name} is no operator")
        if self._vllm_keys:
            headers["authorization"] = f"Bearer {self._vllm_keys[0]}"  # for vLLM's own check
        return tenant


async def within_budget(
    app: ASGIApp, exchange: Exchange, scope: Scope, receive: Receive, send: Send
) -> None:
    """Run the app, and keep its reply back until the budget has admitted the request.

    The tokens are known only as a request enters the engine. By then vLLM has begun a stream's
    reply, and it words errors its own way.
    """
    if exchange.tenant is None or exchange.tenant.budget is None or scope["type"] != "http":
        return await app(scope, receive, send)
    waiting: list[Message] | None = []

    async def once_admitted(message: Message) -> None:
        nonlocal waiting
        if waiting is None:
            return await send(message)
        waiting.append(message)
        is_last = message["type"] == "http.response.body" and not message.get("more_body")
        if not exchange.refusal and (exchange.admitted or is_last):
            ready, waiting = waiting, None
            for each in ready:
                await send(each)

    try:
        await app(scope, receive, once_admitted)
    except Exception:
        if waiting is None or not exchange.refusal:
            raise
    if waiting is not None and exchange.refusal:
        await refusal(exchange.refusal, scope)(scope, receive, send)
