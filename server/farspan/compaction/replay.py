"""Walks a history from its newest checkpoint, and compacts wherever a request would overflow."""

import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

from farspan.compaction.budget import Policy, Shares, crowds, headroom
from farspan.compaction.cache import Cache
from farspan.compaction.checkpoints import Allowance, Checkpoint
from farspan.compaction.history import History
from farspan.compaction.memory.record import Entry, Memory
from farspan.compaction.messages import Message
from farspan.compaction.overflow import Overflows
from farspan.compaction.recall import blocks
from farspan.compaction.stages.clear import cleared
from farspan.compaction.stages.pipeline import Compaction
from farspan.compaction.token_counts import TokenCounts

Scope = Callable[[], object]
"""Gives all else that a prompt depends on, such as the tenant and the tools."""


@dataclass(frozen=True)
class Written:
    """What came of asking the model to summarise a history's first `end` messages."""

    end: int
    summary: Entry | None

    @property
    def size(self) -> int:
        return 200 + (Memory((self.summary,)).size if self.summary else 0)


class Replay:
    def __init__(
        self, history: History, policy: Policy, counts: TokenCounts, cache: Cache, scope: Scope
    ) -> None:
        self.history, self.policy, self.counts = history, policy, counts
        self._cache, self._scope = cache, scope
        self._overflows = Overflows(history, counts)
        self.frame = counts.frame(history.head)

    @cached_property
    def digests(self) -> dict[int, bytes]:
        rules = replace(self.policy, max_tokens=None, threshold=self.policy.limit(0))
        return self.history.digests(repr((rules, self._scope())).encode())

    @staticmethod
    def starting(history: History, frame: int, alternates: bool) -> Checkpoint:
        """What a history begins with: nothing, or the handover that it resumes."""
        resumed, end = history.resumed, history.start
        if resumed is None:
            return Checkpoint(end, frame, alternates)
        messages = tuple(history.messages[end - len(resumed.turns) : end])
        turns = dict(enumerate(resumed.turns, end - len(resumed.turns)))
        texts = {index: turn.block for index, turn in turns.items()} | {end: resumed.last_block}
        return Checkpoint(
            end,
            frame,
            alternates,
            messages,
            resumed.memory.moved([entry.place + end for entry in resumed.memory.entries]),
            {index: text for index, text in texts.items() if text},
            resumed.coverage,
            resumed.compactions,
            recalled={index: turn.recalled for index, turn in turns.items() if turn.recalled},
        )

    @cached_property
    def start(self) -> Checkpoint:
        start = self.starting(self.history, self.frame, self.counts.alternates)
        if self.history.resumed is None:
            return start
        start = replace(start, tokens=self.counts.prompt(start.prompt(self.history.head)))
        return replace(start, allowance=replace(self._allowance(start), since=start.end))

    def run(self) -> tuple[Checkpoint, Checkpoint, int]:
        """The checkpoint that was found, the one that serves, and the tokens of its prompt."""
        since, found = self._newest()
        checkpoint = found
        while (
            stop := self._overflows.first(checkpoint, self._rooms(checkpoint, since))
        ) is not None:
            ready = self.prepared(found) if checkpoint is found else None
            since = max(stop, ready.end) if ready else stop
            checkpoint = self._successor(checkpoint, ready, since, self.limit(stop))
        return found, checkpoint, self._overflows.count(checkpoint, len(self.history.messages))

    def _rooms(self, checkpoint: Checkpoint, since: int) -> Iterator[tuple[int, int]]:
        """Each request past `since` that could be answered, with the tokens that it may take."""
        seen, last = checkpoint.end, len(self.history.messages)
        reserved = self.reserved(checkpoint, seen)
        for stop in self.history.stops(max(since, seen)):
            reserved += blocks.grant(self.history, checkpoint.allowance, seen, stop)
            seen, floor = stop, self.floor(stop)
            if stop == last or not self._is_hopeless(stop, floor):
                yield stop, self.policy.limit(floor) - reserved

    def _successor(
        self, checkpoint: Checkpoint, ready: Checkpoint | None, end: int, limit: int
    ) -> Checkpoint:
        """The one that was prepared, if it leaves room. It serves from `end` on."""
        checkpoint = ready or checkpoint
        tokens = self._overflows.count(checkpoint, end)
        if not ready or tokens + self.reserved(ready, end) > headroom(limit):
            checkpoint = self.compacted(self.draft(checkpoint, end, tokens))
        return self._cache.add(self.digests[end], checkpoint)

    def _newest(self) -> tuple[int, Checkpoint]:
        """The checkpoint that last began to serve this history, and where it did."""
        for end, digest in reversed(self.digests.items()):
            if checkpoint := self._cache.get(digest):
                return end, checkpoint
        return self.start.end, self.start

    def prepared(self, parent: Checkpoint) -> Checkpoint | None:
        """The one with the newest summary. Its key names all its messages, and so its branch."""
        later = [each.end for each in self.written if each.end > parent.summarised]
        for summarised in (*reversed(later), parent.summarised):
            for end in self.history.stops(max(parent.end, summarised) - 1):
                key = "prepared", parent.name, self.digests.get(end), summarised
                if ready := self._cache.get(key):
                    return ready  # type: ignore[no-any-return]
        return None

    def add_prepared(self, parent: Checkpoint, ready: Checkpoint) -> Checkpoint:
        key = "prepared", parent.name, self.digests[ready.end], ready.summarised
        return self._cache.add(key, ready)

    @cached_property
    def written(self) -> list[Written]:
        """For any of this history's prefixes, oldest first. They belong to no checkpoint."""
        found = (self._cache.get(("summary", digest)) for digest in self.digests.values())
        return [written for written in found if written]

    def add_written(self, written: Written) -> None:
        self._cache.add(("summary", self.digests[written.end]), written)

    def newer_summary(self, checkpoint: Checkpoint, end: int) -> Written | None:
        usable = (each for each in reversed(self.written) if each.summary and each.end <= end)
        return next((each for each in usable if each.end > checkpoint.summarised), None)

    def reserved(self, checkpoint: Checkpoint, end: int) -> int:
        return checkpoint.allowance.base + blocks.grant(self.history, checkpoint.allowance, 0, end)

    def draft(self, checkpoint: Checkpoint, end: int, tokens: int) -> Checkpoint:
        """The checkpoint with all the messages up to `end`, which take `tokens`, and no recall."""
        messages = (*checkpoint.messages, *self.history.messages[checkpoint.end : end])
        draft = replace(checkpoint, end=end, tokens=tokens, messages=messages, recalled={})
        if checkpoint.recalled:
            draft = replace(draft, tokens=self.counts.prompt(draft.prompt(self.history.head)))
        return draft

    def compacted(
        self,
        draft: Checkpoint,
        written: Written | None = None,
        *,
        ahead: bool = False,
        asked: bool = False,
    ) -> Checkpoint:
        """`asked` is for a client that wants a prompt shortened, though it is within its limit."""
        floor, budget, keep = self.floor(draft.end), self.policy.memory, self.policy.keep
        limit, size = self.policy.limit(floor), max(draft.tokens - floor, 0)
        shares = Shares(floor, limit, max(limit - floor, 0), budget, budget, keep, ahead)
        if asked:
            keep = min(shares.tail, size // 8) if keep is None else keep
            most = min(budget, max(size // 3, draft.coverage.tokens))
            shares = replace(shares, most=most, keep=keep)
        written = written or self.newer_summary(draft, draft.end)
        if written and written.summary:
            memory = draft.memory.adding([written.summary])
            draft = replace(draft, memory=memory, summarised=written.end)
        protected = frozenset(message.index for message in self.protected(draft.end))
        compaction = Compaction(self.history, self.counts, self.policy.strategy, protected, shares)
        made = compaction.run(draft, thorough=asked)
        if written and made.blocks != draft.blocks and made.memory.summary:
            made = replace(made, summaries=made.summaries + 1)
        return replace(made, allowance=self._allowance(made), name=secrets.token_bytes(16))

    def _allowance(self, checkpoint: Checkpoint) -> Allowance:
        return blocks.allowance(self.history, checkpoint, self.policy, self.limit(checkpoint.end))

    def limit(self, end: int) -> int:
        return self.policy.limit(self.floor(end))

    def floor(self, end: int) -> int:
        """Tokens that compaction may not touch, in a request that ends at `end`."""
        return self.frame + self.counts.messages(self.protected(end))

    def is_hopeless(self, end: int) -> bool:
        """A request that ended here was refused, so it left no checkpoint."""
        return self._is_hopeless(end, self.floor(end))

    def _is_hopeless(self, end: int, floor: int) -> bool:
        stubs = self._cleared_sizes[end] if self.policy.strategy == "clear" else 0
        return max(floor, stubs) > self.policy.window + self.policy.window // 8

    @cached_property
    def _cleared_sizes(self) -> list[int]:
        """For each length of the history, fewer tokens than clearing could leave of it."""
        shown = (m.index >= self.history.start and m.weight for m in self.history.messages)
        sizes = (
            3 + self.counts.text(cleared(message).text) if is_shown else 0
            for message, is_shown in zip(self.history.messages, shown, strict=True)
        )
        return list(accumulate(sizes, initial=self.frame))

    def why_too_long(self) -> str:
        if self.policy.strategy == "clear":
            return "The compaction policy 'clear' removes no turn. Use 'default', or send less."
        return (
            "Compaction never alters the system prompt, the tools, pinned messages or the newest "
            f"user message, which take about {self.floor(len(self.history.messages))} tokens. The "
            f"last turn must stay too, and the answer needs "
            f"{self.policy.window - self.policy.servable} tokens. Send less, or set "
            "farspan.shorten_newest to have the newest message shortened."
        )

    def protected(self, end: int) -> list[Message]:
        protected = self.history.protected(end)
        if self.policy.shorten_newest:
            limit = self.policy.limit(self.policy.window)
            if crowds(self.frame + self.counts.messages(protected), limit):
                return [message for message in protected if message.pinned]
        return protected
