"""Runs farspan's own work after replies: a few jobs at a time, and fairly among tenants."""

import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from farspan.engine.frontend.rendering import logger
from farspan.metrics import Metrics

_MOST_QUEUED, _MOST_QUEUED_CHARS = 1024, 1 << 28
"""Each job holds a request's whole history."""
_PATIENCE_SECONDS = 1800


@dataclass(frozen=True, eq=False)
class Job:
    tenant: str
    name: bytes
    """Of the request that it follows."""
    ancestors: frozenset[bytes]
    """That name, and those of the conversation's earlier requests."""
    chars: int
    run: Callable[[], None]
    stopped: threading.Event = field(default_factory=threading.Event)
    """Set to have it end at its next step."""


class Jobs:
    """One kind of job. A conversation has at most one that runs, and one that waits."""

    def __init__(self, kind: str, at_once: int, metrics: Metrics) -> None:
        self._kind, self._at_once, self._metrics = kind, at_once, metrics
        self._queue: list[Job] = []
        self._running: list[Job] = []
        self._started = Counter[str]()
        """By tenant, since the queue was last empty."""
        self._lock = threading.Lock()

    def submit(self, job: Job) -> None:
        """It takes the place of one that waits for an earlier turn of its conversation."""
        with self._lock:
            earlier = (at for at, other in enumerate(self._queue) if other.name in job.ancestors)
            if (place := next(earlier, None)) is not None:
                self._queue[place] = job
            elif not any(job.name in other.ancestors for other in self._queue):
                self._queue.append(job)
                self._metrics.background_jobs(1)
            self._shed()
            self._start()

    def cancel(self, ancestors: frozenset[bytes]) -> None:
        """End the jobs of these requests."""
        with self._lock:
            for job in (*self._running, *self._queue):
                if job.name in ancestors:
                    job.stopped.set()

    def _shed(self) -> None:
        """The tenant with the most waiting loses its newest. Its next turn will ask again."""
        while len(self._queue) > _MOST_QUEUED or self._queued_chars().total() > _MOST_QUEUED_CHARS:
            [(tenant, _)] = self._queued_chars().most_common(1)
            self._queue.remove(next(job for job in reversed(self._queue) if job.tenant == tenant))
            self._metrics.background_jobs(-1)
            self._metrics.background_lost(self._kind, "dropped")

    def _queued_chars(self) -> Counter[str]:
        chars = Counter[str]()
        for job in self._queue:
            chars[job.tenant] += job.chars
        return chars

    def _start(self) -> None:
        """The tenant with the fewest running goes next, and of equals the one served least."""
        while len(self._running) < self._at_once:
            busy = Counter(job.tenant for job in self._running)
            ready = [
                j for j in self._queue if not any(r.name in j.ancestors for r in self._running)
            ]
            if not ready:
                break
            job = min(ready, key=lambda job: (busy[job.tenant], self._started[job.tenant]))
            self._queue.remove(job)
            self._running.append(job)
            self._started[job.tenant] += 1
            name = f"farspan-{self._kind}"
            threading.Thread(target=self._run, args=[job], name=name, daemon=True).start()
        if not self._queue:
            self._started.clear()

    def _run(self, job: Job) -> None:
        timer = threading.Timer(_PATIENCE_SECONDS, job.stopped.set)
        timer.daemon = True
        timer.start()
        try:
            if not job.stopped.is_set():
                job.run()
        except Exception as error:  # the next request will compact by itself
            if not job.stopped.is_set():
                logger.warning("A %s failed: %s", self._kind, type(error).__name__)
                self._metrics.background_lost(self._kind, "failed")
            elif timer.finished.is_set():
                self._metrics.background_lost(self._kind, "timed_out")
        finally:
            timer.cancel()
            with self._lock:
                self._running.remove(job)
                self._metrics.background_jobs(-1)
                self._start()
