"""Asks the engine, at each scrape, for the series that only it can count."""

import asyncio
from collections import Counter
from typing import Any

from farspan.engine.frontend.attention.workers import Workers
from farspan.metrics import Metrics

_PATIENCE_SECONDS = 0.5


class EngineCounts:
    def __init__(self, engine: Any, metrics: Metrics, *, sparse: bool) -> None:
        self._engine, self._metrics, self._sparse = engine, metrics, sparse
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
        if self._sparse:
            self._metrics.sparse_blocks(await Workers(self._engine).drain_blocks())
