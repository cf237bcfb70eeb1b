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
from farspan.compaction.ruler import Ruler
from farspan.compaction.voices import voices
from farspan.engine.aids import AidModels
from farspan.engine.asking import Abandoned, Asker
from farspan.engine.background import Background, Job
from farspan.engine.load import Load
from farspan.engine.rendering import Rendered, Rendering, length, logger
from farspan.engine.retention.wishes import tenant_of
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


def unfitted(wires: list[Wire], now: Exchange) -> list[Wire]:
    return as_sent(History(wires, resumed=now.resumed)) if now.resumed else wires


class Fitter:
    def __init__(
        self, settings: Settings, engine: Any, metrics: Metrics, threads: Executor
    ) -> None:
        self._settings, self._metrics, self._threads = settings, metrics, threads
        self._cache = Cache(settings.checkpoint_cache_mib << 20)
        self._aids = AidModels(settings.recall_model, settings.prose_model)
        self._load = Load(engine, settings.device == "cpu")
        self._background = Background(metrics)
        # Without the prefix cache a summary would read the whole prompt again.
        self._works_ahead = settings.background != "off" and self._load.caches
        self._summarises = settings.memory == "model"

    def compacts(self, now: Exchange) -> bool:
        return "off" not in (self._settings.compaction, now.options.compaction)

    def policy(self, max_tokens: int | None, now: Exchange) -> Policy:
        window, options, settings = self._load.window, now.options, self._settings
        threshold = options.threshold or settings.compaction_threshold
        if now.demand and now.demand.above and not now.demand.instructions:
            # As a threshold it is prepared for. A lower one would leave no room for the memory.
            threshold = max(now.demand.above, window // 4)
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
        now: Exchange,
    ) -> Rendered:
        """The prompt for these messages, or PromptTooLong. It blocks: call it from a thread."""
        now.conversation = now.resumed.origin if now.resumed else origin(wires)
        if self.compacts(now):
            try:
                wires = self._compacted(wires, self.policy(max_tokens, now), rendering, lora, now)
            except (RequestError, Abandoned):
                raise
            except Exception as error:
                wires = self._despite(error, unfitted(wires, now), rendering, now)
        elif now.options.notes or (now.demand and not now.demand.above):
            raise RequestError("this request needs compaction, which is off")
        else:
            wires = unfitted(wires, now)
        rendered = rendering.render(wires)
        if length(rendered) >= self._load.window:
            raise PromptTooLong(length(rendered), self._load.window, "Compaction is off.")
        self._threads.submit(self._measure_tool_output, wires, length(rendered), rendering)
        return rendered

    def _despite(
        self, fault: Exception, wires: list[Wire], rendering: Rendering, now: Exchange
    ) -> list[Wire]:
        """After a fault, the only prompt known to be right is the one that was sent."""
        size = rendering.prompt(wires)  # if the fault is in the messages, this raises it again
        where = "".join(traceback.format_tb(fault.__traceback__))  # its message may quote text
        logger.error("Compaction failed with %s:\n%s", type(fault).__name__, where)
        self._metrics.compaction_failed()
        now.report = now.handover = None
        if size >= self._load.window or now.demand or now.options.notes:
            raise CompactionFailed from None
        return wires

    def _compacted(
        self, wires: list[Wire], policy: Policy, rendering: Rendering, lora: Any, now: Exchange
    ) -> list[Wire]:
        start = time.perf_counter()
        history, tenant = History(wires, now.marks, now.resumed), tenant_of(now)
        scope = repr((tenant, lora and lora.lora_name, rendering.scope)).encode()

        def compactor_on(counter: Rendering) -> Compactor:
            ruler = Ruler(counter, self._aids.of(tenant))
            return Compactor(history, policy, ruler, self._cache, scope)

        def asker_on(counter: Rendering, *, gives_way: bool) -> Asker:
            return Asker(self._load, counter, now.tenant, now.conversation, lora, gives_way)

        compactor = compactor_on(rendering)
        if now.demand:
            asker = asker_on(rendering, gives_way=False)
            try:
                summarise = asker.summarise if self._summarises else None
                result = compactor.hand_over(now.demand, summarise)
            except (OverBudget, StoreUnavailable) as error:
                now.refusal = error
                raise
            now.handover, now.summary = result.handover, asker.usage
            self._metrics.summary(asker.usage)
        else:
            result = compactor.fit()
        if result.report.compacted:
            now.report = result.report
            self._metrics.compacted(result.removed_now or {}, time.perf_counter() - start)
        if result.replaced:
            self._background.cancel(compactor.lineage(result.replaced))
        if now.demand and now.handover and not now.demand.answer:
            raise HandedOver("the conversation was compacted, and not answered")
        if self._works_ahead and compactor.is_past_soft_mark(result):
            later = asker_on(rendering.variant(), gives_way=True)
            ahead = compactor_on(later.rendering)
            now.afterwards.append(partial(self._work_ahead, ahead, result, later, now))
        return result.messages

    def _work_ahead(self, ahead: Compactor, result: Result, asker: Asker, now: Exchange) -> None:
        if now.first_token_seen:  # else the prompt is not cached, and its client has gone
            summarise = asker.summarise if self._summarises else None
            guidance = now.demand.instructions if now.demand else None
            prepare = partial(ahead.prepare, result, summarise, guidance)
            lineage = ahead.lineage(result.checkpoint)
            self._background.submit(Job(lineage, asker, prepare, result.report.tokens_after))

    def _measure_tool_output(self, wires: list[Wire], total: int, rendering: Rendering) -> None:
        output = "\n".join(text for voice, text in voices(wires) if voice is Voice.TOOL)
        self._metrics.tool_output(rendering.text(output), total)
