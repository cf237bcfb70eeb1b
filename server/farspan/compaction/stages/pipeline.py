"""One compaction: clear, compress and fold, until the prompt is well under its limit."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from farspan.compaction.budget import Shares, Strategy, level
from farspan.compaction.checkpoints import Checkpoint
from farspan.compaction.history import History, Turn, turns
from farspan.compaction.memory import Memory
from farspan.compaction.messages import Form, Message, Voice
from farspan.compaction.stages.clear import cleared
from farspan.compaction.stages.compress import compressed
from farspan.compaction.token_counts import TokenCounts

_SQUEEZES = (1, 2, 4, None)
"""Divisors of the free tokens, tried until the prompt fits. None leaves only what must stay."""
_OPTIONAL = "[farspan cleared: optional message]"
_LEAST_REPLY_TOKENS = 400
_RECENT_TURNS = 4
_STALE_AFTER_TURNS = 8


@dataclass(frozen=True)
class _Layout:
    old: list[Turn]
    newest: list[Turn]
    """The last turn, and the newest call unless it is stale. The raw tail lies between."""
    call: Turn | None
    """The newest call, which is not folded."""
    important: list[Turn]
    """Older turns that stay raw, by the client's weights."""


@dataclass(frozen=True)
class Compaction:
    history: History
    counts: TokenCounts
    strategy: Strategy
    protected: frozenset[int]
    """Indexes of the messages that stay as they are."""
    limit: int

    def run(self, draft: Checkpoint, whole: Shares, *, thorough: bool) -> Checkpoint:
        """The next checkpoint. It is over the limit only if nothing more can go."""
        compactions = draft.compactions + 1
        for divisor in _SQUEEZES:
            shares = replace(whole, free=whole.free // divisor if divisor else 0)
            for name, stage in self._stages():
                if draft.tokens <= shares.target and not thorough:
                    break
                result = stage(draft, shares)
                if (result.messages, result.shown) == (draft.messages, draft.shown):
                    continue
                result = replace(result, compactions=compactions)
                tokens = self.counts.prompt(result.prompt(self.history.head))
                if tokens < draft.tokens:
                    removed = draft.removed + Counter({name: draft.tokens - tokens})
                    draft = replace(result, tokens=tokens, removed=removed)
                    if stage == self._drop and tokens <= shares.floor + shares.free * 2 // 3:
                        return draft  # what the client can do without was enough
            if draft.tokens <= self.limit:
                break
        return draft

    def _stages(self) -> Sequence[tuple[str, Callable[..., Checkpoint]]]:
        drop, clear = ("clear", self._drop), ("clear", self._clear)
        compress, fold = ("compress", self._compress), ("fold", self._fold)
        return {
            "default": [drop, clear, compress, fold],
            "window": [drop, fold, compress],
            "clear": [drop, clear],
        }[self.strategy]

    def _drop(self, draft: Checkpoint, shares: Shares) -> Checkpoint:
        """Optional messages go whole. One that a call or a result depends on leaves a stub."""
        changes: dict[int, Message | None] = {}
        for turn in turns(draft.messages)[:-1]:
            for message in self._alterable([turn]):
                if not message.weight and message.form is Form.RAW:
                    left = message.rewritten(Form.CLEARED, _OPTIONAL, [], message.calls)
                    changes[message.index] = left if len(turn) > 1 else None
        return self._changed(draft, shares, changes, noted=()) if changes else draft

    def _clear(self, draft: Checkpoint, shares: Shares) -> Checkpoint:
        stubs = {}
        for message in self._alterable(self._layout(draft, shares).old):
            if message.form is not Form.CLEARED:
                stub = cleared(self._original(message))
                if self.counts.message(stub) < self.counts.message(message):
                    stubs[message.index] = stub
        return self._changed(draft, shares, stubs, noted=stubs)

    def _compress(self, draft: Checkpoint, shares: Shares) -> Checkpoint:
        layout = self._layout(draft, shares)
        newest, old = self._alterable(layout.newest), self._alterable(layout.old)
        short = self._capped(newest, shares.newest, 0, shares)
        others = self.counts.messages(
            short.get(m.index, m) for m in self._alterable([draft.messages])
        )
        others -= self.counts.messages(old)
        if shares.item < _LEAST_REPLY_TOKENS:
            # Such replies are folded whole. A model that sees stubs for answers gives one itself.
            old = [m for m in old if m.voice is not Voice.ASSISTANT or m.calls]
        short |= self._capped(old, shares.tail - others, shares.item, shares)
        return self._changed(draft, shares, short, noted=short)

    def _capped(
        self, messages: list[Message], total: int, least: int, shares: Shares
    ) -> dict[int, Message]:
        """Compress the largest of these messages, so that together they take `total` tokens."""
        cap = max(level([self.counts.message(message) for message in messages], total), least)
        short = {}
        for message in messages:
            if self.counts.message(message) > cap:
                again = message.form is Form.COMPRESSED
                source = self._original(message) if again else message
                result = compressed(source, cap, self.counts, keep_media=shares.free > 0)
                if self.counts.message(result) < self.counts.message(message):
                    short[message.index] = result
        return short

    def _fold(self, draft: Checkpoint, shares: Shares) -> Checkpoint:
        kept = self.counts.messages(self._alterable([draft.messages]))
        folded: list[Message] = []
        layout = self._layout(draft, shares)
        allowed = shares.tail + self.counts.messages(self._alterable(layout.important))
        for turn in sorted(layout.old, key=_weight):
            stays = turn is layout.call or any(m.index in self.protected for m in turn)
            if kept > allowed and not stays:
                folded += turn
                kept -= self.counts.messages(turn)
        gone = dict.fromkeys(message.index for message in folded)
        unnoted = [message.index for message in folded if message.form is not Form.CLEARED]
        return self._changed(draft, shares, gone, noted=unnoted)

    def _layout(self, draft: Checkpoint, shares: Shares) -> _Layout:
        *earlier, last = turns(draft.messages) or [[]]
        newest, call = [last], None
        if shares.free or not self._is_protected(last):
            call = next(filter(_is_call, reversed([*earlier, last])), None)
        if call and any(turn is call for turn in earlier[-_STALE_AFTER_TURNS:]):
            newest.append(call)
            earlier = [turn for turn in earlier if turn is not call]
        spent = self.counts.messages(self._alterable(newest))
        light = [turn for turn in earlier if _weight(turn) < 1]
        earlier = [turn for turn in earlier if _weight(turn) >= 1]
        for recent in range(1, len(earlier) + 1):
            spent += self.counts.messages(self._alterable(earlier[-1:]))
            if spent > (shares.recent if recent < _RECENT_TURNS else shares.tail):
                break
            earlier.pop()
        old, important, left = light, [], shares.important
        for turn in sorted(earlier, key=lambda turn: (-_weight(turn), -turn[0].index)):
            if _weight(turn) > 1 and (cost := self.counts.messages(turn)) <= left:
                important.append(turn)
                left -= cost
            else:
                old.append(turn)
        return _Layout(sorted(old, key=lambda turn: turn[0].index), newest, call, important)

    def _original(self, message: Message) -> Message:
        return self.history.messages[message.index]

    def _is_protected(self, turn: Turn) -> bool:
        return all(message.index in self.protected for message in turn)

    def _alterable(self, groups: Iterable[Iterable[Message]]) -> list[Message]:
        return [m for m in chain.from_iterable(groups) if m.index not in self.protected]

    def _changed(
        self,
        draft: Checkpoint,
        shares: Shares,
        changes: Mapping[int, Message | None],
        noted: Iterable[int],
    ) -> Checkpoint:
        """Replace or drop messages by index, and note in the memory what the originals held."""
        kept = (changes.get(message.index, message) for message in draft.messages)
        messages = tuple(message for message in kept if message is not None)
        originals = [self.history.messages[index] for index in noted if self.strategy == "default"]
        memory = draft.memory
        if originals or len(messages) < len(draft.messages):
            memory = (memory or Memory()).noting(
                originals, self.history.first_person, self.counts.text
            )
            memory = memory.within(shares.memory_budget)
        shown = memory and memory.within(shares.memory)
        return replace(draft, messages=messages, memory=memory, shown=shown)


def _weight(turn: Turn) -> float:
    """The weight that the client gave to any of its messages."""
    return max((message.weight for message in turn if message.weight not in (0, 1)), default=1)


def _is_call(turn: Turn) -> bool:
    return any(message.calls or message.voice is Voice.TOOL for message in turn)
