"""Which of a prompt's turns are old, and which stay."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from farspan.compaction.budget import Shares
from farspan.compaction.history import Turn, turns
from farspan.compaction.messages import Message, Voice

_RECENT_TURNS = 4
_STALE_AFTER_TURNS = 8


@dataclass(frozen=True)
class Layout:
    last: Turn
    call: Turn
    """The newest call, if it is not the last turn."""
    is_stale: bool
    """Many turns have passed since that call."""
    old: list[Turn]
    """All that is neither of those, nor recent, nor weighted up by the client."""


def lay_out(
    messages: Sequence[Message], shares: Shares, cost: Callable[[Iterable[Message]], int]
) -> Layout:
    *earlier, last = turns(messages) or [[]]
    call = [] if _is_call(last) else next(filter(_is_call, reversed(earlier)), [])
    is_stale = not any(turn is call for turn in earlier[-_STALE_AFTER_TURNS:])
    spent = cost(last) + (0 if is_stale else min(cost(call), shares.recent))
    light = [turn for turn in earlier if turn is not call and _weight(turn) < 1]
    earlier = [turn for turn in earlier if turn is not call and _weight(turn) >= 1]
    for recent in range(1, len(earlier) + 1):
        spent += cost(earlier[-1])
        if spent > (shares.recent if recent < _RECENT_TURNS else shares.tail):
            break
        earlier.pop()
    old, left = light, shares.important
    for turn in sorted(earlier, key=lambda turn: (-_weight(turn), -turn[0].index)):
        if _weight(turn) > 1 and cost(turn) <= left:
            left -= cost(turn)
        else:
            old.append(turn)
    return Layout(last, call, is_stale, sorted(old, key=lambda turn: turn[0].index))


def _weight(turn: Turn) -> float:
    """The weight that the client gave to any of its messages."""
    return max((message.weight for message in turn if message.weight not in (0, 1)), default=1)


def _is_call(turn: Turn) -> bool:
    return any(message.calls or message.voice is Voice.TOOL for message in turn)
