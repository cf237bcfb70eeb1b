"""Counts KV blocks by state. vLLM's own gauge reports a pool full of cached prefixes as empty."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any

from farspan.engine import lifetime
from farspan.metrics import Metrics
from farspan.settings import Settings

_PATIENCE_SECONDS = 0.5


def register() -> None:
    """A general plugin, for all that farspan adds to the engine's process."""
    if Settings().device is not None:
        from farspan.engine.attention.workers import relay
        from farspan.engine.core import extend_engine

        lifetime.die_with_parent()
        extend_engine(farspan_kv_blocks=_count_blocks, farspan_attention=relay)


def _count_blocks(core: Any) -> dict[str, int]:
    pool, held = core.scheduler.kv_cache_manager.block_pool, 0
    if leases := getattr(core.scheduler, "leases", None):
        leases.sweep()
        held = leases.held.total()
    unused = pool.free_block_queue.get_all_free_blocks()
    retained = len(getattr(pool.free_block_queue, "aside", ()))  # held, and in no request
    free = sum(block.block_hash is None for block in unused)
    usable = pool.num_gpu_blocks - 1  # block 0 is the null block
    states = {"active": usable - len(unused), "retained": retained, "free": free}
    return states | {"idle": len(unused) - retained - free, "held": held}


class KvPool:
    def __init__(self, engine: Any, metrics: Metrics, also: Callable[[], Awaitable[None]]) -> None:
        """`also` is another question for the engine, which a scrape waits for as briefly."""
        self._engine, self._metrics, self._also = engine, metrics, also
        self._asking: asyncio.Task[None] | None = None

    async def refresh(self) -> None:
        """The engine answers between steps. A scrape does not wait out a long one."""
        if self._asking is None or self._asking.done():
            self._asking = asyncio.create_task(self._ask())
        await asyncio.wait([self._asking], timeout=_PATIENCE_SECONDS)

    async def _ask(self) -> None:
        blocks: Counter[str] = Counter()
        for answer in await self._engine.engine_core.call_utility_all_async("farspan_kv_blocks"):
            blocks.update(answer)
        held = blocks.pop("held")
        self._metrics.kv_blocks(blocks, held)
        await self._also()
