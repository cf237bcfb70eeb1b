"""Joins retention, scheduling and farspan's utility calls to vLLM's engine core."""

from functools import partialmethod
from typing import Any

from vllm.config import SchedulerConfig
from vllm.v1.engine.core import EngineCore

from farspan.engine.core.kv_pool import count_blocks
from farspan.engine.core.retention.scheduler import list_prefixes, release_prefixes, retaining
from farspan.engine.core.scheduling.card import ask_for_card
from farspan.engine.core.scheduling.scheduler import FairScheduler, fair
from farspan.settings import Settings

_stock_scheduler_class = SchedulerConfig.get_scheduler_cls
_stock_after_scheduler = EngineCore._initialize_effective_attention_block_size


def extend(settings: Settings) -> None:
    """The engine core answers a utility call by the name of a method."""
    utilities = {
        "farspan_ask_workers": ask_workers,
        "farspan_kv_blocks": count_blocks,
        "farspan_list_prefixes": list_prefixes,
        "farspan_release_prefixes": release_prefixes,
    }
    for name, utility in utilities.items():
        setattr(EngineCore, name, utility)
    SchedulerConfig.get_scheduler_cls = partialmethod(scheduler_class, settings)  # type: ignore[method-assign,assignment]
    EngineCore._initialize_effective_attention_block_size = after_scheduler  # type: ignore[method-assign,assignment]


def after_scheduler(core: Any) -> None:
    """The first call that vLLM makes with both its workers and its scheduler in place."""
    _stock_after_scheduler(core)
    scheduler = core.scheduler
    has_waves = isinstance(scheduler, FairScheduler) and not scheduler.on_cpu
    if has_waves and (card := ask_for_card(core)):
        scheduler.fit_to(card)


def ask_workers(core: Any, question: str) -> list[Any]:
    return list(core.collective_rpc("farspan_answer", args=(question,)))


def scheduler_class(config: SchedulerConfig, settings: Settings) -> type:
    chosen: type = _stock_scheduler_class(config)
    if settings.scheduling == "fair" and not config.long_prefill_token_threshold:
        chosen = fair(chosen, named=config.scheduler_cls is not None)
    return retaining(chosen, settings)
