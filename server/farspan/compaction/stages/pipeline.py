"""One compaction: the stages in turn, until the prompt is well under its limit."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import chain

from farspan.compaction.budget import Shares, Strategy, level
from farspan.compaction.checkpoints import Checkpoint
from farspan.compaction.history import History, Turn, turns
from farspan.compaction.messages import Form, Message, Voice
from farspan.compaction.stages.clear import cleared
from farspan.compaction.stages.compress import compressed
from farspan.compaction.stages.fold import Folder
from farspan.compaction.stages.layout import Layout, lay_out
from farspan.compaction.token_counts import TokenCounts

_OPTIONAL = "[farspan cleared: optional message]"


class Compaction:
    def __init__(
        self,
        history: History,
        counts: TokenCounts,
        strategy: Strategy,
        protected: frozenset[int],
        shares: Shares,
    ) -> None:
        """`protected` has the indexes of the messages that stay as they are."""
        self.history, self._counts, self._strategy = history, counts, strategy
        self._protected, self._shares = protected, shares
        self._folder = Folder(history, counts, remembers=strategy == "default")

    def run(self, draft: Checkpoint, *, thorough: bool) -> Checkpoint:
        """The next checkpoint. It is over the limit only if nothing more can go."""
        self._made, self._number, shares = draft, draft.compactions + 1, self._shares
        if self._drop_optional() and self._made.tokens <= shares.floor + shares.free * 2 // 3:
            return self._made  # what the client can do without was enough
        if self._strategy == "clear":
            for divisor in (1, 2, 4, shares.limit):
                self._clear_old(replace(shares, free=shares.free // divisor))
                if self._made.tokens <= shares.limit:
                    break
            return self._made

        layout = self._fold_old()
        shares = self._shares
        # The model has read these results once. The last one it has yet to read.
        self._compress(layout.call, shares.tail // 4 if layout.is_stale else shares.recent)
        if shares.ahead or thorough:
            self._compress(layout.last, shares.recent if shares.ahead else shares.free // 2)
        for make_room in (
            self._lend_memory,
            self._drop_reasoning,
            self._compress_newest,
            self._fold_newest,
            self._fold_spared_reply,
            self._keep_only_what_must_stay,
        ):
            if self._made.tokens > shares.limit:
                make_room(self._layout())
        return self._made

    def _drop_optional(self) -> bool:
        """Optional messages go whole. One that a call or a result depends on leaves a stub."""
        gone, stubs = [], {}
        for turn in turns(self._made.messages)[:-1]:
            for message in self._alterable(turn):
                if not message.weight and len(turn) == 1 and not message.calls:
                    gone.append(turn)
                elif not message.weight and message.form is Form.RAW:
                    stub = message.rewritten(Form.CLEARED, _OPTIONAL, [], message.calls)
                    stubs[message.index] = stub
        draft = self._replaced(stubs)
        if gone:
            draft = self._folder.shown(self._folder.without(draft, gone), self._shares)
        return self._accept("clear", draft)

    def _clear_old(self, shares: Shares) -> None:
        layout, stubs = lay_out(self._made.messages, shares, self._cost), {}
        for turn in (*layout.old, *[layout.call] * (layout.is_stale or not shares.free)):
            for message in self._alterable(turn):
                stub = cleared(self.history.messages[message.index])
                if self._counts.message(stub) < self._counts.message(message):
                    stubs[message.index] = stub
        self._accept("clear", self._replaced(stubs))

    def _fold_old(self) -> Layout:
        """Folding can add to the standing context, which leaves less for recent turns."""
        draft = self._made
        for _ in range(2):
            self._shares = replace(self._shares, standing_cost=draft.memory.standing_cost)
            layout = lay_out(draft.messages, self._shares, self._cost)
            is_bulky = layout.is_stale and self._own_cost(layout.call) > self._shares.tail // 2
            draft = self._folder.without(
                draft, self._unprotected(*layout.old, layout.call * is_bulky)
            )
        self._accept("fold", self._folder.shown(draft, self._shares), may_grow=True)
        return layout

    def _lend_memory(self, layout: Layout) -> None:
        """Up to half of it, if the newest result can then stay whole."""
        shares, excess = self._shares, self._made.tokens - self._shares.limit
        if (kept := self._made.coverage.tokens - shares.standing_cost - excess * 9 // 8) > 0:
            lent = self._folder.shown(
                self._made, replace(shares, most=max(kept, shares.memory // 2))
            )
            if self._tokens(lent) <= shares.limit:
                self._accept("fold", lent)

    def _drop_reasoning(self, layout: Layout) -> None:
        """Without a marker, which the model would copy. Templates drop old reasoning so too."""
        bare = {
            message.index: message.rewritten(Form.CLEARED, message.answer, [], message.calls)
            for message in self._alterable([*layout.call, *layout.last[:-1]])
            if message.voice is Voice.ASSISTANT
            and self._counts.reasoning(message) > self._shares.tail
        }
        self._accept("clear", self._replaced(bare))

    def _compress_newest(self, layout: Layout) -> None:
        """It leaves a sixth of the space, so that the next step does not compact again."""
        shares, newest = self._shares, [*layout.call, *layout.last]
        rest = self._made.tokens - self._cost(newest) + self._own_cost(newest)
        self._compress(newest, max(shares.limit - shares.free // 6 - rest, shares.free // 6))
        if self._made.tokens > shares.limit:
            self._fold([], replace(shares, most=shares.memory // 2))

    def _fold_newest(self, layout: Layout) -> None:
        """A call is never shortened. One that is too large becomes a line of the journal."""
        for turn in (layout.call, layout.last):
            is_pending = bool(turn and turn[-1].calls)
            if self._made.tokens > self._shares.limit and self._own_cost(turn) > self._shares.tail:
                self._fold([] if is_pending else [turn], self._shares)

    def _fold_spared_reply(self, layout: Layout) -> None:
        """A template may need it after the newest call. If it is too large, the two go together."""
        if self._own_cost(chain(*layout.old)) > self._shares.tail:
            self._fold([*layout.old, layout.call], self._shares)

    def _keep_only_what_must_stay(self, layout: Layout) -> None:
        for divisor in (2, 8, self._shares.limit):
            shares = replace(self._shares, free=self._shares.free // divisor)
            if self._made.tokens > shares.limit:
                old = lay_out(self._made.messages, shares, self._cost).old
                self._fold([*old, layout.call * (not shares.free)], shares)
            if self._made.tokens > shares.limit:
                newest = [*self._layout().call, *self._layout().last]
                self._compress(newest, shares.free // 3, keep_media=shares.free > 0)

    def _fold(self, gone: list[Turn], shares: Shares) -> None:
        draft = self._folder.without(self._made, self._unprotected(*gone))
        self._accept("fold", self._folder.shown(draft, shares))

    def _compress(self, messages: list[Message], total: int, *, keep_media: bool = True) -> None:
        """Shorten the largest of these, but no assistant's, until together they take `total`."""
        results = [m for m in self._alterable(messages) if m.voice is not Voice.ASSISTANT]
        cap, short = level(list(map(self._counts.message, results)), total), {}
        for message in results:
            if self._counts.message(message) > cap:
                source = self.history.messages[message.index]
                result = compressed(source, cap, self._counts, keep_media=keep_media)
                if self._counts.message(result) < self._counts.message(message):
                    short[message.index] = result
        self._accept("compress", self._replaced(short))

    def _accept(self, stage: str, result: Checkpoint, *, may_grow: bool = False) -> bool:
        """A stage that does not shrink the prompt is discarded.

        With `may_grow` it can give back earlier gains, so that a crowded memory returns.
        """
        made = self._made
        if (result.messages, result.blocks) == (made.messages, made.blocks):
            return False
        tokens, removed = self._tokens(result), made.removed.copy()
        removed[stage] += made.tokens - tokens
        if removed[stage] <= (0 if may_grow else made.removed[stage]):
            return False
        self._made = replace(result, tokens=tokens, removed=removed, compactions=self._number)
        return True

    def _tokens(self, draft: Checkpoint) -> int:
        return self._counts.prompt(
            replace(draft, compactions=self._number).prompt(self.history.head)
        )

    def _replaced(self, changes: Mapping[int, Message]) -> Checkpoint:
        messages = tuple(changes.get(message.index, message) for message in self._made.messages)
        return replace(self._made, messages=messages)

    def _layout(self) -> Layout:
        return lay_out(self._made.messages, self._shares, self._cost)

    def _unprotected(self, *groups: Turn) -> list[Turn]:
        return [turn for turn in groups if turn and len(self._alterable(turn)) == len(turn)]

    def _alterable(self, messages: Iterable[Message]) -> list[Message]:
        return [message for message in messages if message.index not in self._protected]

    def _cost(self, messages: Iterable[Message]) -> int:
        return self._counts.messages(self._alterable(messages))

    def _own_cost(self, messages: Iterable[Message]) -> int:
        return self._cost(message for message in messages if message.voice is Voice.ASSISTANT)
