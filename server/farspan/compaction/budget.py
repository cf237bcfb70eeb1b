"""How many tokens a prompt may take, and how a compaction shares them out."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Policy:
    window: int
    max_tokens: int | None = None
    """The longest answer that the request asks for."""
    threshold: int | None = None
    """Compact above this many tokens, though the prompt would fit."""
    shorten_newest: bool = False
    """Shorten the person's newest message, where the request would else be refused."""

    @property
    def room(self) -> int:
        """Tokens kept for the answer. It is capped: clients ask for more than the window."""
        return max(1, min(self.max_tokens or self._least_room, self.window // 4))

    @property
    def untouched(self) -> int:
        """The longest prompt that goes through unchanged."""
        return min(self.window - self.room, self.threshold or self.window)

    @property
    def servable(self) -> int:
        """The longest compacted prompt that is still answered."""
        return self.window - min(self.room, self._least_room)

    def limit(self, floor: int) -> int:
        """The longest compacted prompt, given `floor` tokens that may not be altered.

        The room is rounded up to one of three sizes, so that a client whose `max_tokens` varies
        stays on the same checkpoints. When the floor all but fills the limit, the answer gives up
        some room: an agent that cannot see its last result has no use for a long answer.
        """
        sizes = self._least_room, self.window // 8, self.window // 4
        room = next((size for size in sizes if size >= self.room), self.room)
        limit = min(self.window - room, self.threshold or self.window)
        if not crowds(floor, limit):
            return limit
        return max(limit, min(floor + self.window // 8, self.window - self._least_room))

    @property
    def _least_room(self) -> int:
        return max(1, self.window // 16)


@dataclass(frozen=True)
class Shares:
    """One compaction's division of the `free` tokens between the floor and the limit."""

    floor: int
    free: int
    memory_budget: int
    """What the memory may take when nothing crowds it."""

    @property
    def target(self) -> int:
        """Half is left empty, so that many turns pass before the next compaction."""
        return self.floor + self.free // 2

    @property
    def memory(self) -> int:
        return min(self.free // 3, self.memory_budget)

    @property
    def tail(self) -> int:
        """For recent turns, which stay raw."""
        return self.free // 4

    @property
    def newest(self) -> int:
        """For the last turn and the newest call, however large they are."""
        return self.free * 9 // 20

    @property
    def item(self) -> int:
        """An older message under this size is folded, not compressed."""
        return self.free // 8


def crowds(floor: int, limit: int) -> bool:
    """Whether the tokens that may not be altered all but fill the limit."""
    return floor > limit - limit // 16


def level(costs: Sequence[int], total: int) -> int:
    """The highest cap that, put on each of the costs, keeps their sum within the total."""
    left = max(total, 0)
    for done, cost in enumerate(sorted(costs)):
        share = left // (len(costs) - done)
        if cost > share:
            return share
        left -= cost
    return max(costs, default=0)
