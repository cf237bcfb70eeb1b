"""Applies the operator's and the client's choices to one request, and records what came of it."""

import time
import traceback
from concurrent.futures import Executor
from functools import partial
from typing import Any

from farspan.compaction.budget import Policy
from farspan.compaction.cache import Cache
from farspan.compaction.compactor import Compactor, Result, as_sent
from farspan.compaction.history import History, origin
from farspan.compaction.messages import Voice, Wire
from farspan.compaction.token_counts import TokenCounts
from farspan.compaction.voices import voices
from farspan.engine.frontend.auxiliary_models import AuxiliaryModels
from farspan.engine.frontend.background import Background, Job
from farspan.engine.frontend.load import Load
from farspan.engine.frontend.rendering import Rendered, Rendering, length, logger
from farspan.engine.frontend.retention.breakpoints import tenant_of
from farspan.engine.frontend.summaries import Abandoned, Summariser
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


def uncompacted(wires: list[Wire], exchange: Exchange) -> list[Wire]:
    return as_sent(History(wires, resumed=exchange.resumed)) if exchange.resumed else wires


class PromptFitter:
    def __init__(
        self, settings: Settings, engine: Any, metrics: Metrics, threads: Executor
    ) -> None:
        self._settings, self._metrics, self._threads = settings, metrics, threads
        self._cache = Cache(settings.checkpoint_cache_mib << 20)
        self._models = AuxiliaryModels(settings.recall_model, settings.prose_model)
        self._load = Load(engine, settings.device == "cpu")
        self._background = Background(metrics)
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
        exchange.conversation = exchange.resumed.origin if exchange.resumed else origin(wires)
        if self.compacts(exchange):
            try:
                wires = self._compacted(
                    wires, self.policy(max_tokens, exchange), rendering, lora, exchange
                )
            except (RequestError, Abandoned):
                raise
            except Exception as error:
                wires = self._after_fault(error, uncompacted(wires, exchange), rendering, exchange)
        elif exchange.options.notes or (exchange.demand and not exchange.demand.above):
            raise RequestError("this request needs compaction, which is off")
        else:
            wires = uncompacted(wires, exchange)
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
        scope = repr((tenant, lora and lora.lora_name, rendering.scope)).encode()

        def compactor_on(counter: Rendering) -> Compactor:
            counts = TokenCounts(counter, self._models.of(tenant))
            return Compactor(history, policy, counts, self._cache, scope)

        def summariser_on(counter: Rendering, *, gives_way: bool) -> Summariser:
            return Summariser(
                self._load, counter, exchange.tenant, exchange.conversation, lora, gives_way
            )

        compactor = compactor_on(rendering)
        if exchange.demand:
            summariser = summariser_on(rendering, gives_way=False)
            try:
                summarise = summariser.summarise if self._summarises else None
                result = compactor.hand_over(exchange.demand, summarise)
            except (OverBudget, StoreUnavailable) as error:
                exchange.refusal = error
                raise
            exchange.handover, exchange.summary = result.handover, summariser.usage
            self._metrics.summary(summariser.usage)
        else:
            result = compactor.fit()
        if result.report.compacted:
            exchange.report = result.report
            self._metrics.compacted(result.removed_now or {}, time.perf_counter() - start)
        if result.replaced:
            self._background.cancel(compactor.lineage(result.replaced))
        if exchange.demand and exchange.handover and not exchange.demand.answer:
            raise HandedOver("the conversation was compacted, and not answered")
        if self._works_ahead and compactor.is_past_soft_mark(result):
            later = summariser_on(rendering.variant(), gives_way=True)
            ahead = compactor_on(later.rendering)
            exchange.afterwards.append(partial(self._work_ahead, ahead, result, later, exchange))
        return result.messages

    def _work_ahead(
        self, ahead: Compactor, result: Result, summariser: Summariser, exchange: Exchange
    ) -> None:
        if exchange.first_token_seen:  # else the prompt is not cached, and its client has gone
            summarise = summariser.summarise if self._summarises else None
            guidance = exchange.demand.instructions if exchange.demand else None
            prepare = partial(ahead.prepare, result, summarise, guidance)
            lineage = ahead.lineage(result.checkpoint)
            self._background.submit(Job(lineage, summariser, prepare, result.report.tokens_after))

    def _measure_tool_output(self, wires: list[Wire], total: int, rendering: Rendering) -> None:
        output = "\n".join(text for voice, text in voices(wires) if voice is Voice.TOOL)
        self._metrics.tool_output(rendering.text(output), total)
