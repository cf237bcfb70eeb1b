"""Applies the operator's and the client's choices to one request, and records what came of it."""

import time
import traceback
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import replace
from functools import cache, partial
from typing import Any

from farspan.compaction.budget import Policy
from farspan.compaction.cache import Cache
from farspan.compaction.compactor import Compactor, Result, as_sent
from farspan.compaction.handover import Demand
from farspan.compaction.history import History
from farspan.compaction.messages import Voice, Wire
from farspan.compaction.token_counts import TokenCounts
from farspan.compaction.voices import voices
from farspan.engine.frontend.ahead import Answered, WorkAhead
from farspan.engine.frontend.auxiliary_models import AuxiliaryModels
from farspan.engine.frontend.load import Load
from farspan.engine.frontend.own_requests import Abandoned, OwnRequests
from farspan.engine.frontend.ranks import Conversations
from farspan.engine.frontend.rendering import Rendered, Rendering, length, logger
from farspan.engine.frontend.retention.breakpoints import tenant_of
from farspan.errors import (
    CompactionFailed,
    HandedOver,
    OverBudget,
    PromptTooLong,
    RequestError,
    StoreUnavailable,
)
from farspan.exchange import Exchange
from farspan.metrics import Metrics
from farspan.settings import Settings


def uncompacted(wires: list[Wire], rendering: Rendering, exchange: Exchange) -> list[Wire]:
    if exchange.resumed is None:
        return wires
    return as_sent(History(wires, resumed=exchange.resumed), rendering.alternates)


class PromptFitter:
    def __init__(
        self, settings: Settings, engine: Any, metrics: Metrics, threads: Executor
    ) -> None:
        self._settings, self._metrics, self._threads = settings, metrics, threads
        self._cache = Cache(settings.checkpoint_cache_mib << 20)
        self._models = AuxiliaryModels(settings.recall_model, settings.prose_model)
        self._load = Load(engine, settings.device == "cpu")
        self._ahead, self._conversations = WorkAhead(self._load, metrics), Conversations()
        # Without the prefix cache a summary would read the whole prompt again.
        self._works_ahead = settings.background != "off" and self._load.caches
        self._summarises = settings.memory == "model"

    def compacts(self, exchange: Exchange) -> bool:
        return "off" not in (self._settings.compaction, exchange.options.compaction)

    def policy(self, max_tokens: int | None, exchange: Exchange) -> Policy:
        window, options, settings = self._load.window, exchange.options, self._settings
        threshold = options.threshold or settings.compaction_threshold
        if exchange.demand and exchange.demand.above and not exchange.demand.instructions:
            # As a threshold it is prepared for. A lower one would leave no room for the memory.
            threshold = max(exchange.demand.above, window // 4)
        strategy = options.compaction or settings.compaction
        assert strategy != "off"
        keep = settings.compaction_keep if options.keep is None else options.keep
        recall = settings.recall_tokens if options.recall is None else options.recall
        shorten, depth = options.shorten_newest, options.recall_depth or settings.recall_depth
        return Policy(window, max_tokens, threshold, shorten, strategy, keep, recall, depth)

    def fit(
        self,
        wires: list[Wire],
        max_tokens: int | None,
        rendering: Rendering,
        lora: Any,
        exchange: Exchange,
    ) -> Rendered:
        """The prompt for these messages, or PromptTooLong. It blocks: call it from a thread."""
        sent, resumed = wires, exchange.resumed
        exchange.conversation = resumed.origin if resumed else self._conversations.name(wires)
        if self.compacts(exchange):
            try:
                wires = self._compacted(
                    wires, self.policy(max_tokens, exchange), rendering, lora, exchange
                )
            except (RequestError, Abandoned):
                raise
            except Exception as error:
                wires = self._after_fault(
                    error, uncompacted(wires, rendering, exchange), rendering, exchange
                )
        elif exchange.options.notes or (exchange.demand and not exchange.demand.above):
            raise RequestError("this request needs compaction, which is off")
        else:
            wires = uncompacted(wires, rendering, exchange)
        if not rendering.opens_reply and wires[-1]["role"] == "user" != sent[-1]["role"]:
            reason = "The message that is to be continued does not fit by itself."
            raise PromptTooLong(rendering.prompt(sent), self._load.window, reason)
        rendered = rendering.render(wires)
        if length(rendered) >= self._load.window:
            raise PromptTooLong(length(rendered), self._load.window, "Compaction is off.")
        self._threads.submit(self._measure_tool_output, wires, length(rendered), rendering)
        return rendered

    def _after_fault(
        self, fault: Exception, wires: list[Wire], rendering: Rendering, exchange: Exchange
    ) -> list[Wire]:
        """If compaction itself fails, serve the request as it was sent, if that fits."""
        size = rendering.prompt(wires)  # if the fault is in the messages, this raises it again
        where = "".join(traceback.format_tb(fault.__traceback__))  # its message may quote text
        logger.error("Compaction failed with %s:\n%s", type(fault).__name__, where)
        self._metrics.compaction_failed()
        exchange.report = exchange.handover = None
        if size >= self._load.window or exchange.demand or exchange.options.notes:
            raise CompactionFailed from None
        return wires

    def _compacted(
        self, wires: list[Wire], policy: Policy, rendering: Rendering, lora: Any, exchange: Exchange
    ) -> list[Wire]:
        start = time.perf_counter()
        history, tenant = History(wires, exchange.marks, exchange.resumed), tenant_of(exchange)
        scope = cache(lambda: (tenant, lora and lora.lora_name, rendering.scope))

        def compactor_on(counter: Rendering) -> Compactor:
            counts = TokenCounts(counter, self._models.of(tenant))
            return Compactor(history, policy, counts, self._cache, scope)

        compactor, demand = compactor_on(rendering), exchange.demand
        own = OwnRequests(
            self._load, rendering, exchange.tenant, exchange.conversation, lora, False
        )
        result = self._hand_over(compactor, demand, own, exchange) if demand else compactor.fit()
        if result.report.compacted:
            exchange.report = result.report
            self._metrics.compacted(result.removed_now or {}, time.perf_counter() - start)
        if result.replaced:
            self._ahead.compacted(compactor)
        if demand and exchange.handover and not demand.answer:
            raise HandedOver("the conversation was compacted, and not answered")
        if self._works_ahead:
            guidance = demand.instructions if demand else None
            turn = Answered(tenant, result, compactor, compactor_on, own, guidance)
            if self._summarises and compactor.needs_summary(result):
                _after_reply(exchange, partial(self._ahead.summarise, turn))
            if compactor.is_past_soft_mark(result):
                _after_reply(exchange, partial(self._ahead.prefill, turn))
        return result.messages

    def _hand_over(
        self, compactor: Compactor, demand: Demand, own: OwnRequests, exchange: Exchange
    ) -> Result:
        own = replace(own, charged=True)
        try:
            result = compactor.hand_over(demand, own.summarise if self._summarises else None)
        except (OverBudget, StoreUnavailable) as error:
            exchange.refusal = error
            raise
        if result.handover:
            exchange.handover = replace(result.handover, origin=exchange.conversation)
        exchange.summary = own.usage
        self._metrics.summary(own.usage, is_fit=result.report.summaries > 0)
        return result

    def _measure_tool_output(self, wires: list[Wire], total: int, rendering: Rendering) -> None:
        output = "\n".join(text for voice, text in voices(wires) if voice is Voice.TOOL)
        self._metrics.tool_output(rendering.text(output), total)


def _after_reply(exchange: Exchange, work: Callable[[], None]) -> None:
    """Without a first token the prompt is not cached, and its client has gone."""
    exchange.afterwards.append(lambda: work() if exchange.first_token_seen else None)
