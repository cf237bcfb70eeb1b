"""Asks every worker about its attention, from the API server."""

import asyncio
from collections import Counter
from typing import Any


class Workers:
    def __init__(self, engine: Any) -> None:
        self._engine = engine

    async def running(self) -> set[str]:
        """`exact`, `sparse`, both or neither: vLLM may have picked another backend."""
        return set().union(*await self._ask("running"))

    async def drain_blocks(self) -> Counter[str]:
        return sum(map(Counter, await self._ask("drain_blocks")), Counter())

    async def count_shared(self) -> int:
        return int(sum(await self._ask("count_shared")))

    async def kernel_faults(self) -> list[str]:
        return [fault for faults in await self._ask("compare_kernels") for fault in faults]

    async def _ask(self, question: str) -> list[Any]:
        """vLLM would wait for ever for the answer of an engine that has died."""
        core = self._engine.engine_core
        asking = asyncio.create_task(core.call_utility_all_async("farspan_ask_workers", question))
        try:
            while not (await asyncio.wait([asking], timeout=0.5))[0]:
                if self._engine.errored:
                    raise self._engine.dead_error
        finally:
            asking.cancel()
        return [answer for answers in asking.result() for answer in answers]
