"""Asks every worker about its attention, from the API server."""

import asyncio
from collections import Counter
from typing import Any

from pydantic import TypeAdapter

from farspan.engine.verdicts import Timing


class Workers:
    def __init__(self, engine: Any) -> None:
        self._engine = engine

    async def running(self) -> set[str]:
        """`exact`, `sparse`, both or neither: vLLM may have picked another backend."""
        return set().union(*await self._ask("running"))

    async def backends(self) -> set[str]:
        """The names of the attention backends that vLLM picked."""
        return set().union(*await self._ask("backends"))

    async def timings(self) -> tuple[Timing, ...]:
        every = [timing for timings in await self._ask("timings") for timing in timings]
        return TypeAdapter(tuple[Timing, ...]).validate_python(every)

    async def begin_trial(self) -> None:
        """Until `end_trial`, prefixes are shared even where the timing found that slower."""
        await self._ask("begin_trial")

    async def end_trial(self) -> None:
        await self._ask("end_trial")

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
