"""Prefix retention over HTTP: the request fields, and the routes that list and release."""

from statistics import fmean
from typing import Any

from fastapi import APIRouter, FastAPI, Request

from farspan.engine.frontend.retention import breakpoints, wire_models
from farspan.engine.frontend.retention.fields import read_cache_options
from farspan.errors import RequestError
from farspan.exchange import current_exchange

_MESSAGES = "/v1/messages"
_GENERATING = _MESSAGES, "/v1/responses", "/v1/chat/completions", "/v1/completions"
_router = APIRouter(prefix="/v1/retained_prefixes")


class UnknownPrefix(RequestError):
    status = 404
    code = "not_found"


def read(path: str, body: Any) -> breakpoints.CacheOptions | None:
    if path not in _GENERATING or not isinstance(body, dict):
        return None
    options = read_cache_options(body, anthropic=path == _MESSAGES)
    if path == _MESSAGES and body.get("max_tokens") == 0:
        body["max_tokens"] = 1  # Anthropic's way to prewarm, which vLLM's request model refuses
    return options


def add_routes(app: FastAPI) -> None:
    wire_models.accept_long_ttl()
    app.include_router(_router)


@_router.get("")
async def list_prefixes(request: Request) -> dict[str, Any]:
    """The caller's retained prefixes, and the share of the KV pool that they take."""
    engines = await _call(request, "farspan_list_prefixes")
    return {
        "object": "list",
        "data": [row for engine in engines for row in engine["data"]],
        "pool_share": round(fmean(engine["pool_share"] for engine in engines), 4),
        "pool_share_limit": engines[0]["pool_share_limit"],
    }


@_router.delete("")
async def release_prefixes(request: Request) -> dict[str, Any]:
    """Release all of the caller's prefixes."""
    engines = await _call(request, "farspan_release_prefixes", None)
    return {"object": "list", "data": [_deleted(name) for names in engines for name in names]}


@_router.delete("/{prefix_id}")
async def release_prefix(request: Request, prefix_id: str) -> dict[str, Any]:
    """Release one. It stays cached as any other prompt does, until its room is needed."""
    if not any(await _call(request, "farspan_release_prefixes", prefix_id)):
        raise UnknownPrefix(
            f"{prefix_id!r:.80} is not retained: GET {_router.prefix} lists what is"
        )
    return _deleted(prefix_id)


def _deleted(prefix_id: str) -> dict[str, Any]:
    return {"id": prefix_id, "object": "retained_prefix", "deleted": True}


async def _call(request: Request, method: str, *args: Any) -> list[Any]:
    core, tenant = (
        request.app.state.engine_client.engine_core,
        breakpoints.tenant_of(current_exchange.get()),
    )
    return list(await core.call_utility_all_async(method, tenant, *args))
