"""Prepares conversations' next checkpoints after their replies, one at a time."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

from cachetools import LRUCache

from farspan.compaction.messages import Wire
from farspan.engine.frontend.rendering import logger
from farspan.engine.frontend.summaries import Abandoned, Summariser
from farspan.metrics import Metrics

_MOST_QUEUED = 16
"""Each holds a request's whole history."""
_PATIENCE_SECONDS = 600
_REMEMBERED_TOKENS = 1 << 21


@dataclass(frozen=True)
class Job:
    lineage: bytes
    summariser: Summariser
    prepare: Callable[[], list[Wire] | None]
    live_tokens: int


class Background:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._queue: dict[bytes, Job] = {}
        self._running: Job | None = None
        self._prefilled: LRUCache[bytes, list[int]] = LRUCache(_REMEMBERED_TOKENS, getsizeof=len)
        self._changed = threading.Condition()
        threading.Thread(target=self._work, name="farspan-background", daemon=True).start()

    def submit(self, job: Job) -> None:
        """A conversation's newer turn takes the place of its queued one."""
        with self._changed:
            if job.lineage in self._queue or len(self._queue) < _MOST_QUEUED:
                self._queue[job.lineage] = job
            self._publish()

    def cancel(self, lineage: bytes) -> None:
        """The conversation has its next checkpoint."""
        with self._changed:
            self._queue.pop(lineage, None)
            if self._running and self._running.lineage == lineage:
                self._abandon(self._running)
            self._publish()

    def _publish(self) -> None:
        self._metrics.background_jobs(len(self._queue) + (self._running is not None))
        self._changed.notify()

    @staticmethod
    def _abandon(job: Job) -> None:
        job.summariser.rendering.abandoned = True

    def _work(self) -> None:
        while True:
            with self._changed:
                self._running = None
                self._publish()
                self._changed.wait_for(lambda: self._queue)
                self._running = self._queue.pop(next(iter(self._queue)))
            self._run(self._running)

    def _run(self, job: Job) -> None:
        timer = threading.Timer(_PATIENCE_SECONDS, self._abandon, [job])
        timer.daemon = True
        timer.start()
        try:
            if messages := job.prepare():
                done = self._prefilled.get(job.lineage, [])
                done = job.summariser.prefill(messages, done, job.live_tokens)
                if 0 < len(done) <= _REMEMBERED_TOKENS:
                    self._prefilled[job.lineage] = done
        except Abandoned:
            pass
        except Exception as error:  # the next request will compact by itself
            if not job.summariser.rendering.abandoned:
                logger.warning("A checkpoint was not prepared: %s", type(error).__name__)
        finally:
            timer.cancel()
            self._metrics.background_tokens(job.summariser.computed)
            self._metrics.summary(job.summariser.usage)
