"""The one wrapper of vLLM's engine client. Every route passes it, so none can skip a step."""

import hashlib
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

import msgspec
from vllm.sampling_params import SamplingParams
from vllm.v1.engine import EngineCoreRequest

from farspan.engine.frontend.metering import Meter
from farspan.engine.frontend.retention import prewarm
from farspan.engine.frontend.retention.breakpoints import CacheOptions, hints_for
from farspan.engine.frontend.sampling_limits import check_sampling
from farspan.exchange import Exchange, current_exchange
from farspan.metrics import Metrics
from farspan.tokens.encoding import Tokens


class ClientWrapper:
    def __init__(
        self, engine: Any, meter: Meter, metrics: Metrics, tokens: Tokens | None, kv_mark: str = ""
    ) -> None:
        """`tokens` is None if prompts are never text. `kv_mark` names KV that is approximate."""
        self._meter, self._metrics, self._tokens, self._kv_mark = meter, metrics, tokens, kv_mark
        self._engine, core = engine, engine.engine_core
        self._generate, self._encode = engine.generate, engine.encode
        self._add_request, self._ranks = core.add_request_async, len(core.core_engines)

    def install(self) -> None:
        self._engine.generate, self._engine.encode = self.generate, self.encode
        self._engine.engine_core.add_request_async = self.add_request

    async def generate(
        self, prompt: Any, sampling_params: SamplingParams, request_id: str, **options: Any
    ) -> AsyncGenerator[Any, None]:
        exchange = current_exchange.get()
        cache: CacheOptions = (exchange and exchange.retention) or CacheOptions()
        if hints := await hints_for(cache, prompt, exchange, self._tokens):
            options["kv_hints"] = hints
        params = prewarm.one_token(sampling_params) if cache.prewarm else sampling_params
        check_sampling(params)
        async with (
            self._meter.charging(exchange, prompt, params) as charge,
            aclosing(self._generate(prompt, charge.params, request_id, **options)) as outputs,
        ):
            async for output in outputs:
                charge.count(output)
                if exchange and not exchange.first_token_seen:
                    self._time_first_token(exchange, output)
                if cache.prewarm:
                    prewarm.drop_answer(output, cache.prewarm)
                yield output

    async def encode(self, prompt: Any, *args: Any, **options: Any) -> AsyncGenerator[Any, None]:
        async with (
            self._meter.charging(current_exchange.get(), prompt, None) as charge,
            aclosing(self._encode(prompt, *args, **options)) as outputs,
        ):
            async for output in outputs:
                charge.count(output)
                yield output

    async def add_request(self, request: EngineCoreRequest) -> None:
        """The last step before the engine core, for each of a request's samples."""
        exchange = current_exchange.get()
        salt, rank = request.cache_salt, request.data_parallel_rank
        if exchange and exchange.tenant:  # so that no tenant can detect another's text in the cache
            salt = exchange.tenant.salt(salt)
        if self._kv_mark:  # approximate KV hashes as exact KV does, and servers may share a store
            salt = hashlib.sha256(f"{self._kv_mark} {salt or ''}".encode()).hexdigest()
        if exchange and exchange.conversation and rank is None and self._ranks > 1:
            # Each data-parallel rank has its own cache, and vLLM would pick one by load alone.
            rank = int(exchange.conversation, 16) % self._ranks
        if (salt, rank) != (request.cache_salt, request.data_parallel_rank):
            request = msgspec.structs.replace(request, cache_salt=salt, data_parallel_rank=rank)
        await self._add_request(request)

    def _time_first_token(self, exchange: Exchange, output: Any) -> None:
        """A reply that is not streamed has one output, at its end, so use vLLM's record."""
        exchange.first_token_seen, stats = True, output.metrics
        recorded = stats is not None and stats.first_token_latency
        when = stats.arrival_time + stats.first_token_latency if recorded else time.time()
        size, cached = len(output.prompt_token_ids or ()), output.num_cached_tokens or 0
        self._metrics.first_token(when - exchange.arrival, size, cached)
