"""What follows a reply near the limit: the model's summary, and a prefill of the next prompt.

The two have separate queues, so that neither waits for the other.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace

from cachetools import LRUCache

from farspan.compaction.compactor import Compactor, Result
from farspan.engine.frontend.background import Job, Jobs
from farspan.engine.frontend.load import Load
from farspan.engine.frontend.own_requests import OwnRequests
from farspan.engine.frontend.rendering import Rendering
from farspan.metrics import Metrics

_MOST_SUMMARIES = 16
_REMEMBERED_TOKENS = 1 << 21


@dataclass(frozen=True)
class Answered:
    """A request whose reply has ended."""

    tenant: str
    result: Result
    compactor: Compactor
    compactor_on: Callable[[Rendering], Compactor]
    """Makes another for the same request, which sees the summaries that have come since."""
    requests: OwnRequests
    guidance: str | None


class WorkAhead:
    def __init__(self, load: Load, metrics: Metrics) -> None:
        self._metrics = metrics
        # Summaries are ordinary requests, so leave most places in the batch to clients.
        self._summaries = Jobs("summary", min(max(load.seats // 4, 1), _MOST_SUMMARIES), metrics)
        self._prefills = Jobs("prefill", 1, metrics)
        self._prefilled: LRUCache[bytes, list[int]] = LRUCache(_REMEMBERED_TOKENS, getsizeof=len)

    def summarise(self, turn: Answered) -> None:
        self._summaries.submit(self._job(turn, self._summarise))

    def prefill(self, turn: Answered) -> None:
        self._prefills.submit(self._job(turn, self._prefill))

    def compacted(self, compactor: Compactor) -> None:
        """The conversation has its next checkpoint. Its summary goes on, for the one after."""
        self._prefills.cancel(compactor.ancestors)

    def _job(self, turn: Answered, work: Callable[[Answered, OwnRequests], None]) -> Job:
        def run() -> None:
            requests = replace(turn.requests, rendering=turn.requests.rendering.variant(stopped))
            try:
                work(turn, requests)
            finally:
                self._metrics.background_tokens(requests.computed)

        stopped, compactor = threading.Event(), turn.compactor
        chars = sum(len(message.text) for message in compactor.history.messages)
        return Job(turn.tenant, compactor.name, compactor.ancestors, chars, run, stopped)

    def _summarise(self, turn: Answered, requests: OwnRequests) -> None:
        compactor = turn.compactor_on(requests.rendering)
        if compactor.needs_summary(turn.result):  # else one for an earlier turn came meanwhile
            written = compactor.summarise(turn.result, requests.summarise, turn.guidance)
            self._metrics.summary(requests.usage, is_fit=bool(written and written.summary))
        if compactor.is_past_soft_mark(turn.result):
            self.prefill(turn)

    def _prefill(self, turn: Answered, requests: OwnRequests) -> None:
        if ready := turn.compactor_on(requests.rendering).prepare(turn.result):
            done = self._prefilled.get(ready.name, [])
            done = requests.prefill(ready.messages, done, turn.result.report.tokens_after)
            if 0 < len(done) <= _REMEMBERED_TOKENS:
                self._prefilled[ready.name] = done
