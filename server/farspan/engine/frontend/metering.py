"""Counts each request's tokens for its tenant, and keeps them within its budget."""

import asyncio
import threading
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from vllm.renderers.inputs.preprocess import extract_prompt_len
from vllm.sampling_params import RequestOutputKind, SamplingParams

from farspan.errors import OverBudget, RequestError, StoreUnavailable
from farspan.exchange import Exchange
from farspan.metrics import Metrics
from farspan.settings import Settings
from farspan.store import database
from farspan.store.budgets import Need
from farspan.store.usage import Hold, Usage
from farspan.tenants import KEYLESS


@dataclass
class Charge:
    """The tokens of one request so far."""

    params: SamplingParams | None
    """What to run it with: a budget may have lowered `max_tokens`. None for pooling."""
    cached: int = 0
    answers: Counter[int] = field(default_factory=Counter)
    """Output tokens by sample."""

    def count(self, output: Any) -> None:
        self.cached = output.num_cached_tokens or 0
        if self.params:
            adds_up = self.params.output_kind is RequestOutputKind.DELTA
            for answer in output.outputs:
                earlier = self.answers[answer.index] * adds_up
                self.answers[answer.index] = earlier + len(answer.token_ids)


class Meter:
    def __init__(self, engine: Any, settings: Settings, metrics: Metrics) -> None:
        self.usage = Usage(database.address(settings))
        self._config, self._metrics = engine.model_config, metrics
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="farspan-budgets")
        threading.Thread(target=self.usage.keep_flushing, name="farspan-usage", daemon=True).start()

    def close(self) -> None:
        with suppress(StoreUnavailable):
            self.usage.flush()

    @asynccontextmanager
    async def charging(
        self, exchange: Exchange | None, prompt: Any, params: SamplingParams | None
    ) -> AsyncIterator[Charge]:
        """Hold tokens from the budget while a request runs, and then charge what it used."""
        if exchange is None or not exchange.charged:
            yield Charge(params)
            return
        name = exchange.tenant.name if exchange.tenant else KEYLESS
        size = 0 if isinstance(prompt, AsyncGenerator) else extract_prompt_len(self._config, prompt)
        hold = await self._hold(exchange, size, params)
        if hold and params and hold.output_tokens != params.max_tokens:
            params = params.clone()
            params.max_tokens = hold.output_tokens
            params.min_tokens = min(params.min_tokens, hold.output_tokens)

        charge, free = Charge(params), False
        try:
            yield charge
        except Exception:
            # It was refused, or the engine failed. A client that leaves raises no Exception.
            free = not charge.answers
            raise
        finally:
            counts = Counter(output_tokens=charge.answers.total())
            if not free:
                counts.update(requests=1, input_tokens=size, cached_tokens=charge.cached)
            self.usage.spend(name, counts, hold)
            self._metrics.spent(name, counts)

    async def _hold(
        self, exchange: Exchange, size: int, params: SamplingParams | None
    ) -> Hold | None:
        if (tenant := exchange.tenant) is None or tenant.budget is None:
            return None
        need = Need(size, 0)
        if params:
            room = max(self._config.max_model_len - size, 1)
            longest = min(params.max_tokens or room, room)
            need = Need(size, longest, params.n, open_ended=longest == room)
        holding = self._thread.submit(self.usage.hold, tenant.name, tenant.budget, need)

        def release(done: Future[Hold]) -> None:
            if not done.cancelled() and not done.exception():
                self.usage.spend(tenant.name, {}, done.result())

        try:
            hold = await asyncio.wrap_future(holding)
        except asyncio.CancelledError:
            holding.add_done_callback(release)
            raise
        except RequestError as error:
            exchange.refusal = error
            if isinstance(error, OverBudget):
                self._metrics.over_budget()
            raise
        exchange.admitted = True
        return hold
