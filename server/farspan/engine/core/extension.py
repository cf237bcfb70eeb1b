"""Joins retention, scheduling and farspan's questions to vLLM's engine core."""

from vllm.config import SchedulerConfig
from vllm.v1.engine.core import EngineCore

from farspan.engine.core.kv_pool import count_blocks
from farspan.engine.core.retention.scheduler import list_prefixes, release_prefixes, retaining
from farspan.engine.core.scheduling.scheduler import fair
from farspan.engine.frontend.attention.workers import relay
from farspan.settings import Settings

_stock_scheduler_class = SchedulerConfig.get_scheduler_cls


def extend() -> None:
    """The engine core answers a utility call by the name of a method."""
    utilities = {
        "farspan_attention": relay,
        "farspan_kv_blocks": count_blocks,
        "farspan_list_prefixes": list_prefixes,
        "farspan_release_prefixes": release_prefixes,
    }
    for name, utility in utilities.items():
        setattr(EngineCore, name, utility)
    # Not by --scheduler-cls, which must be named before vLLM knows which scheduler a model needs.
    SchedulerConfig.get_scheduler_cls = scheduler_class  # type: ignore[method-assign,assignment]


def scheduler_class(config: SchedulerConfig) -> type:
    chosen: type = _stock_scheduler_class(config)
    if Settings().scheduling == "fair" and not config.long_prefill_token_threshold:
        chosen = fair(chosen)
    return retaining(chosen)
