"""The tap that counts each request's tokens for its tenant, and keeps them within its budget."""

import asyncio
import threading
from collections import Counter
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import aclosing, suppress
from typing import Any

from vllm.renderers.inputs.preprocess import extract_prompt_len
from vllm.sampling_params import RequestOutputKind, SamplingParams

from farspan.errors import OverBudget, RequestError, StoreUnavailable
from farspan.exchange import Exchange, current_exchange
from farspan.metrics import Metrics
from farspan.settings import Settings
from farspan.store import database
from farspan.store.budgets import Need
from farspan.store.usage import Hold, Usage
from farspan.tenants import KEYLESS

Outputs = AsyncGenerator[Any, None]


class Meter:
    def __init__(self, engine: Any, settings: Settings, metrics: Metrics) -> None:
        self.usage = Usage(database.address(settings))
        self._config, self._metrics = engine.model_config, metrics
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="farspan-budgets")
        threading.Thread(target=self.usage.keep_flushing, name="farspan-usage", daemon=True).start()
        engine.generate, engine.encode = self._tap(engine.generate), self._tap(engine.encode)

    def close(self) -> None:
        with suppress(StoreUnavailable):
            self.usage.flush()

    def _tap(self, run: Callable[..., Outputs]) -> Callable[..., Outputs]:
        def metered(prompt: Any, *args: Any, **kwargs: Any) -> Outputs:
            exchange = current_exchange.get()
            if exchange is None or not exchange.charged:
                return run(prompt, *args, **kwargs)
            return self._metered(exchange, run, prompt, list(args), kwargs)

        return metered

    async def _metered(
        self,
        exchange: Exchange,
        run: Callable[..., Outputs],
        prompt: Any,
        args: list[Any],
        kwargs: Any,
    ) -> Outputs:
        name = exchange.tenant.name if exchange.tenant else KEYLESS
        size = 0 if isinstance(prompt, AsyncGenerator) else extract_prompt_len(self._config, prompt)
        params = args[0] if args and isinstance(args[0], SamplingParams) else None
        hold = await self._hold(exchange, size, params)
        if hold and params and hold.output_tokens != params.max_tokens:
            args[0] = params = params.clone()
            params.max_tokens = hold.output_tokens
            params.min_tokens = min(params.min_tokens, hold.output_tokens)

        counts = Counter(requests=1, input_tokens=size)
        answers: Counter[int] = Counter()
        adds_up = params is not None and params.output_kind is RequestOutputKind.DELTA
        try:
            async with aclosing(run(prompt, *args, **kwargs)) as outputs:
                async for output in outputs:
                    counts["cached_tokens"] = output.num_cached_tokens or 0
                    for answer in output.outputs if params else ():
                        earlier = answers[answer.index] * adds_up
                        answers[answer.index] = earlier + len(answer.token_ids)
                    yield output
        except Exception:
            if not answers:  # refused, or the engine's fault. One that its client ends still pays
                counts.clear()
            raise
        finally:
            counts["output_tokens"] = answers.total()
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
