"""The two places where a response is kept, behind methods that do not block the event loop."""

import asyncio
import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

from sqlalchemy import URL

from farspan.errors import StoreUnavailable
from farspan.settings import Settings
from farspan.store import database
from farspan.store.responses import Responses, Turn

T = TypeVar("T")
_SWEEP_SECONDS = 60
_logger = logging.getLogger("vllm.farspan")


@dataclass(frozen=True)
class Chain:
    turns: Sequence[Turn] = ()
    durable: bool = False


class _Tier:
    def __init__(self, url: URL, mib: int, days: float) -> None:
        # A database that is down is tried again at each use, and all else works meanwhile.
        self._opened = cache(lambda: Responses(database.connect(url), mib << 20, days * 86_400))
        try:
            self._opened()
        except StoreUnavailable as error:
            _logger.warning("Requests that need the store get a 503 for now: %s", error)
        threads = 1 if url.drivername == "sqlite" else 4
        self._threads = ThreadPoolExecutor(threads, thread_name_prefix="farspan-store")

    def start(self, work: Callable[[Responses], T]) -> Future[T]:
        return self._threads.submit(lambda: work(self._opened()))

    async def run(self, work: Callable[[Responses], T]) -> T:
        return await asyncio.wrap_future(self.start(work))

    def close(self) -> None:
        self._threads.shutdown()
        with suppress(StoreUnavailable):
            self._opened().engine.dispose()


class ResponseStore:
    """Responses with `store: true` go to the database. By default, unset `store` uses memory."""

    def __init__(self, settings: Settings) -> None:
        self._database = _Tier(database.address(settings), settings.store_mib, settings.store_days)
        self._memory = _Tier(database.IN_MEMORY, settings.store_memory_mib, settings.store_days)
        self._closed = threading.Event()
        self._sweeper = threading.Thread(target=self._sweep, name="farspan-expiry", daemon=True)
        self._sweeper.start()

    async def load(self, tenant: str, response_id: str, *, history: bool) -> Chain | None:
        for shelf in (self._memory, self._database):
            if turns := await shelf.run(
                lambda held: held.load(tenant, response_id, history=history)
            ):
                return Chain(turns, durable=shelf is self._database)
        return None

    async def store(self, tenant: str, response_id: str, chain: Callable[[], list[Turn]]) -> None:
        """When this returns, the response survives a crash. `chain` is called in a thread."""
        await self._database.run(lambda held: held.save(tenant, response_id, chain()))
        self._memory.start(lambda held: held.delete(tenant, response_id))  # a client chose the id

    def remember(self, tenant: str, response_id: str, chain: Callable[[], list[Turn]]) -> None:
        """Keep it in memory, if it fits. Nothing waits for that but a later `load`."""
        self._memory.start(lambda held: held.save(tenant, response_id, chain()))

    async def delete(self, tenant: str, response_id: str) -> bool:
        shelves = self._memory, self._database
        return any([await s.run(lambda held: held.delete(tenant, response_id)) for s in shelves])

    def close(self) -> None:
        self._closed.set()
        self._sweeper.join()
        self._memory.close()
        self._database.close()

    def _sweep(self) -> None:
        while True:
            try:
                for shelf in (self._memory, self._database):
                    shelf.start(Responses.expire).result()
            except StoreUnavailable as error:
                _logger.warning("Expired responses were not removed: %s", error)
            except RuntimeError:  # the interpreter is exiting
                return
            if self._closed.wait(_SWEEP_SECONDS):
                return
