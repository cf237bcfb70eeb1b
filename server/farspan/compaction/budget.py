"""How many tokens a prompt may take, and how a compaction shares them out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Strategy = Literal["default", "window", "clear"]
Depth = Literal["deep", "light"]

CHARS_PER_TOKEN = 4
"""For guesses that no promise rests on."""

_TAIL_TOKENS = 2000
_LEAD_TOKENS = 1500
_SUMMARY_TOKENS = 3000


@dataclass(frozen=True)
class Policy:
    window: int
    max_tokens: int | None = None
    """The longest answer that the request asks for."""
    threshold: int | None = None
    """Compact above this many tokens, though the prompt would fit."""
    shorten_newest: bool = False
    """Shorten the person's newest message, where the request would else be refused."""
    strategy: Strategy = "default"
    """`window` drops old turns and `clear` only stubs them. Neither has a memory or recall."""
    keep: int | None = None
    """Tokens of recent turns that stay raw."""
    recall: int | None = None
    """The most that one turn may recall, in tokens."""
    recall_depth: Depth = "deep"
    """`light` has half the allowance, and finds less."""

    @property
    def remembers(self) -> bool:
        return self.strategy == "default"

    @property
    def memory(self) -> int:
        """The most that the summary and the journal take together."""
        return min(self.window, self.threshold or self.window) // 4 * self.remembers

    @property
    def summary(self) -> int:
        return min(self.memory // 2, _SUMMARY_TOKENS)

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
        stays on the same checkpoints. The answer gets at most a third of what the floor leaves: an
        agent that cannot see its last results has no use for a long answer.
        """
        sizes = self._least_room, self.window // 8, self.window // 4
        room = next((size for size in sizes if size >= self.room), self.room)
        room = max(min(room, (self.window - floor) // 3), self._least_room)
        limit = min(self.window - room, self.threshold or self.window)
        if not crowds(floor, limit):
            return limit
        return max(limit, min(floor + self.window // 8, self.window - self._least_room))

    @property
    def _least_room(self) -> int:
        return max(1, self.window // 16)


@dataclass(frozen=True)
class Shares:
    """One compaction's division of the `free` tokens between the floor and the limit.

    About a third stays empty, so that many turns pass before the next compaction.
    """

    floor: int
    limit: int
    free: int
    memory_budget: int
    """What the summary and the journal may take when nothing crowds them."""
    most: int
    """What they may take this time."""
    keep: int | None = None
    ahead: bool = False
    """The checkpoint is for later, and the turns until then will be its raw tail."""
    standing_cost: int = 0
    """What the standing context would take, whole."""

    @property
    def standing(self) -> int:
        return self.free * 2 // 5

    @property
    def memory(self) -> int:
        return min(self._rest * 2 // 5, self.most)

    @property
    def tail(self) -> int:
        """For recent turns, which stay raw."""
        if self.keep is not None:
            return min(self.keep, self._rest * 3 // 4 - self.memory)
        tail = min(self._rest // 4, max(self.free // 8, _TAIL_TOKENS))
        return max(tail - lead(self.free), tail // 4) if self.ahead else tail

    @property
    def recent(self) -> int:
        """For the last few turns, if they are too large for the tail."""
        return self.tail if self.keep is not None else min(self._rest // 3, 2 * self.tail)

    @property
    def important(self) -> int:
        """For older turns that the client has weighted up."""
        return self.free // 6

    @property
    def _rest(self) -> int:
        return self.free - min(self.standing_cost, self.standing)


def lead(free: int, step: int = 0) -> int:
    """How far below the limit the soft mark lies. `step` is the size of a large recent turn.

    The turns past the mark are computed twice, and a turn that leaps it finds nothing prepared.
    """
    return min(free // 4, max(free // 24, _LEAD_TOKENS, 2 * step))


def headroom(limit: int) -> int:
    """The most that a new checkpoint should take with recall, lest the next turn compact again."""
    return limit - limit // 6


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
