"""Finds the first request of a history that would overflow a checkpoint, in few renders.

The answer is that of counting every request with the real template. Most need no count, because a
count of a neighbour bounds them: an earlier one plus the upper estimates, or a later one
less the text that came between. Guesses only choose what to count.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from farspan.compaction.checkpoints import Checkpoint
from farspan.compaction.history import History
from farspan.compaction.token_counts import TokenCounts

_MOST_DISCOUNT = 0.75


class _Request(NamedTuple):
    end: int
    room: int
    most: int
    """The upper estimate of its messages since the checkpoint."""


class Overflows:
    def __init__(self, history: History, counts: TokenCounts) -> None:
        self._history, self._counts = history, counts
        self._rendered: dict[tuple[bytes, int], int] = {}
        self._excess = 0.0
        """By how many tokens a message's estimate was lately too high."""

    def count(self, checkpoint: Checkpoint, end: int) -> int:
        """Tokens of the checkpoint's prompt with the messages up to `end`, by the real template."""
        if end == checkpoint.end:
            return checkpoint.tokens
        if (key := (checkpoint.name, end)) not in self._rendered:
            newer = self._history.messages[checkpoint.end : end]
            self._rendered[key] = self._counts.prompt(checkpoint.prompt(self._history.head, newer))
        return self._rendered[key]

    def first(self, checkpoint: Checkpoint, rooms: Iterable[tuple[int, int]]) -> int | None:
        """`rooms` has each request's length in messages, and the tokens that it may take."""
        messages = self._history.messages
        counted = request = _Request(checkpoint.end, 0, 0)
        doubtful: list[_Request] = []
        for end, room in rooms:
            most = request.most + self._counts.messages(messages[request.end : end])
            request = _Request(end, room, most)
            base, added = self.count(checkpoint, counted.end), most - counted.most
            if base + added > room:
                doubtful.append(request)
            discount = min(self._excess * (end - counted.end), added * _MOST_DISCOUNT)
            if doubtful and (base + added - discount > room or end == len(messages)):
                tokens = self.count(checkpoint, end)
                self._excess = max(base + added - tokens, 0) / (end - counted.end)
                if (over := self._among(checkpoint, doubtful, counted, request)) is not None:
                    return over
                counted, doubtful = request, []
        return None

    def _among(
        self, checkpoint: Checkpoint, requests: Sequence[_Request], low: _Request, high: _Request
    ) -> int | None:
        """The first that overflows. They lie after `low` and up to `high`, which were counted."""
        offset = self.count(checkpoint, low.end) - low.most
        requests = [request for request in requests if offset + request.most > request.room]
        requests = self._unproved(checkpoint, requests, high)
        if not requests:
            return None
        at = (len(requests) - 1) // 2
        middle = requests[at]
        if (over := self._among(checkpoint, requests[:at], low, middle)) is not None:
            return over
        if self.count(checkpoint, middle.end) > middle.room:
            return middle.end
        return self._among(checkpoint, requests[at + 1 :], middle, high)

    def _unproved(
        self, checkpoint: Checkpoint, requests: Sequence[_Request], high: _Request
    ) -> list[_Request]:
        """Those that a later count does not show to fit. Templates drop only old reasoning."""
        if not requests or requests[0].end == high.end:
            return list(requests)
        messages = self._history.messages
        earlier = (*checkpoint.messages, *messages[checkpoint.end : high.end])
        most = self.count(checkpoint, high.end) + sum(map(self._counts.reasoning, earlier))
        unproved, end = [], high.end
        for request in reversed(requests):
            if most > request.room:
                most -= sum(map(self._counts.least, messages[request.end : end]))
                end = request.end
            if most > request.room:
                unproved.append(request)
        return unproved[::-1]
