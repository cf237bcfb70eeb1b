"""Taps on the engine client. All routes pass them, so none can miss its salt, limits or timing."""

import hashlib
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any

import msgspec

from farspan.engine.frontend.sampling_limits import check_sampling
from farspan.exchange import current_exchange
from farspan.metrics import Metrics


def salt_by_tenant(engine: Any) -> None:
    """Give each key its own prefix cache, so that no tenant can detect another's text."""

    def salted(request: Any) -> Any:
        exchange = current_exchange.get()
        return (
            exchange.tenant.salt(request.cache_salt)
            if exchange and exchange.tenant
            else request.cache_salt
        )

    _set_on_requests(engine, "cache_salt", salted)


def salt_all(engine: Any, mark: str) -> None:
    """Approximate KV hashes as exact KV does. Keep them apart in any store that servers share."""

    def salted(request: Any) -> str:
        return hashlib.sha256(f"{mark} {request.cache_salt or ''}".encode()).hexdigest()

    _set_on_requests(engine, "cache_salt", salted)


def keep_on_one_rank(engine: Any) -> None:
    """With data parallelism each rank has its own cache, and vLLM picks by load alone."""
    core = engine.engine_core

    def placed(request: Any) -> Any:
        exchange = current_exchange.get()
        if exchange and exchange.conversation and request.data_parallel_rank is None:
            return int(exchange.conversation, 16) % len(core.core_engines)
        return request.data_parallel_rank

    if len(core.core_engines) > 1:
        _set_on_requests(engine, "data_parallel_rank", placed)


def _set_on_requests(engine: Any, field: str, value_for: Callable[[Any], Any]) -> None:
    """As each goes to the engine core. The tap that was added last acts first."""
    add_request = engine.engine_core.add_request_async

    async def amended(request: Any) -> None:
        if (value := value_for(request)) != getattr(request, field):
            request = msgspec.structs.replace(request, **{field: value})
        await add_request(request)

    engine.engine_core.add_request_async = amended


def check_and_time(engine: Any, metrics: Metrics) -> None:
    generate = engine.generate

    async def timed(
        prompt: Any, sampling_params: Any, *args: Any, **kwargs: Any
    ) -> AsyncGenerator[Any, None]:
        check_sampling(sampling_params)
        exchange = current_exchange.get()
        async with aclosing(generate(prompt, sampling_params, *args, **kwargs)) as outputs:
            async for output in outputs:
                if exchange and not exchange.first_token_seen:
                    exchange.first_token_seen = True
                    size, cached = len(output.prompt_token_ids or ()), output.num_cached_tokens
                    metrics.first_token(
                        _first_token_time(output) - exchange.arrival, size, cached or 0
                    )
                yield output

    engine.generate = timed


def _first_token_time(output: Any) -> float:
    """A reply that is not streamed has one output, at its end, so ask vLLM's record."""
    stats = output.metrics
    if stats is None or not stats.first_token_latency:
        return time.time()
    return float(stats.arrival_time + stats.first_token_latency)
