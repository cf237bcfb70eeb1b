"""Ends the server gently on SIGTERM: it takes no new request, and finishes those that it has."""

import asyncio
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from farspan.engine import lifetime
from farspan.engine.frontend.rendering import logger


class Drain:
    """vLLM's own would stop the engine first, under requests that have yet to reach it."""

    def __init__(self) -> None:
        self.begun = False
        self._running = 0
        self._may_end = asyncio.Event()

    @contextmanager
    def watching(self, state: Any) -> Iterator[None]:
        """For the server's whole life. vLLM has set its own signal handlers by then."""
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._signalled, state, number)
        try:
            yield
        finally:
            if not self.begun and state.engine_client.errored:
                lifetime.engine_died.set()
            state.farspan_meter.close()

    @contextmanager
    def request(self) -> Iterator[None]:
        self._running += 1
        try:
            yield
        finally:
            self._running -= 1
            if self.begun and not self._running:
                self._may_end.set()

    def _signalled(self, state: Any, number: int) -> None:
        """Ctrl-C does not wait. A second SIGTERM does: process managers send several."""
        if number == signal.SIGINT or not self._running:
            self._may_end.set()
        if not self.begun:
            self.begun = True
            self._ending = asyncio.create_task(self._end(state))

    async def _end(self, state: Any) -> None:
        engine = state.engine_client
        seconds = engine.vllm_config.shutdown_timeout
        logger.info("Draining %d requests, for up to %d s", self._running, seconds)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._may_end.wait(), seconds)
        try:
            with suppress(Exception):  # the signal may have reached the engine too, and ended it
                await engine.abort(list(engine.output_processor.external_req_ids))
        finally:
            state.request_shutdown()
