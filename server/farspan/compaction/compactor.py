"""From a history of any length to a prompt that fits.

The prompt is defined by a replay: walk the history, and compact at each point where a client's
request would have overflowed. Without a model it is a function of the history alone. A server that
has just started and the command line arrive at the same prompt, and checkpoints only save them the
walk. Where the next checkpoint was prepared ahead, the walk takes that one.
"""

import collections
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from farspan.compaction.budget import CHARS_PER_TOKEN, Policy, lead
from farspan.compaction.cache import Cache
from farspan.compaction.checkpoints import Checkpoint
from farspan.compaction.handover import Carried, Demand, Handover, renumbered
from farspan.compaction.history import History
from farspan.compaction.memory import summary
from farspan.compaction.memory.summary import Summarise
from farspan.compaction.messages import Wire, text_of
from farspan.compaction.recall import blocks
from farspan.compaction.recall.blocks import Recall
from farspan.compaction.replay import Replay, Scope, Written
from farspan.compaction.report import Report, report
from farspan.compaction.token_counts import TokenCounts
from farspan.errors import PromptTooLong

_RECENT_MESSAGES = 24


@dataclass(frozen=True)
class Result:
    messages: list[Wire]
    report: Report
    checkpoint: Checkpoint | None = None
    """None if the history was left as it is."""
    removed_now: collections.Counter[str] | None = None
    """Tokens by stage that this call removed, if its checkpoint is a new one."""
    replaced: Checkpoint | None = None
    """The checkpoint that served until then."""
    handover: Handover | None = None
    recalled: tuple[str, ...] = ()


class Prepared(NamedTuple):
    name: bytes
    messages: list[Wire]
    """The next checkpoint's prompt as of now, to be prefilled."""


class Compactor:
    """For one request."""

    def __init__(
        self,
        history: History,
        policy: Policy,
        counts: TokenCounts,
        cache: Cache,
        scope: Scope = tuple,
    ) -> None:
        self.history, self.policy, self.counts = history, policy, counts
        self._cache, self._scope = cache, scope
        self._end = len(history.messages)

    @cached_property
    def _replay(self) -> Replay:
        return Replay(self.history, self.policy, self.counts, self._cache, self._scope)

    def fit(self) -> Result:
        """The prompt that fits, or PromptTooLong. It never waits for a model."""
        history, policy = self.history, self.policy
        wires = [message.wire for message in history.messages]
        size = None
        if not history.resumed and not self.counts.exceeds(history.messages, policy.window):
            size = self.counts.prompt(wires)
            if size <= policy.untouched:
                return self._with_notes(wires, size)

        if not self._replay.is_hopeless(self._end):
            found, checkpoint, tokens = self._replay.run()
            if (checkpoint.compactions or history.resumed) and tokens <= policy.servable:
                return self._result(checkpoint, tokens, found)

        wires = as_sent(history, self.counts.alternates)
        size = size or self.counts.prompt(wires)
        if size < policy.window:  # nothing can make more room, and vLLM would answer it
            return Result(wires, report(history, policy, size, len(wires)))
        raise PromptTooLong(size, policy.window, self._replay.why_too_long())

    def hand_over(self, demand: Demand, summarise: Summarise | None) -> Result:
        """Fit, and give the client the compacted conversation if its demand is met."""
        result = self.fit()
        checkpoint = result.checkpoint or self._replay.start
        if demand.above and not self.history.has_news:
            return result  # else a client that pauses at each compaction would never get on
        tokens = result.report.tokens_after - result.report.recalled_tokens
        if checkpoint.compactions == self._replay.start.compactions or not demand.above:
            if tokens <= demand.above:
                return result
            written = summarise and self.summarise(result, summarise, demand.instructions)
            draft = self._draft(checkpoint, result)
            forced = self._replay.compacted(draft, written or None, asked=True)
            result = self._result(forced, forced.tokens, result.replaced or checkpoint)
            checkpoint = forced
        recalled, texts = {**checkpoint.recalled, **self._recalled(checkpoint)}, checkpoint.blocks
        kept = [*checkpoint.messages, *self.history.messages[checkpoint.end :]]
        handover = Handover(
            [
                Carried(m.wire, m.voice, m.form, recalled.get(m.index), texts.get(m.index))
                for m in kept
            ],
            renumbered(checkpoint.memory, [message.index for message in kept]),
            texts.get(self._end),
            checkpoint.coverage,
            checkpoint.compactions,
        )
        return replace(result, handover=handover)

    @property
    def name(self) -> bytes:
        """Of this request's messages."""
        return self._replay.digests[self._end]

    @cached_property
    def ancestors(self) -> frozenset[bytes]:
        """The names of the requests that this one continues, and its own."""
        return frozenset(self._replay.digests.values())

    def needs_summary(self, result: Result) -> bool:
        """Once for each checkpoint, and early enough for a busy server to finish it."""
        if not self.policy.remembers or (left := self._room_left(result)) is None:
            return False
        checkpoint = result.checkpoint or self._replay.start
        free = self._replay.limit(self._end) - checkpoint.tokens
        share = free // 2 if checkpoint.compactions else free // 3
        if left > max(min(share, 4 * self.policy.summary), self._lead()):
            return False
        is_asked = any(written.end > checkpoint.end for written in self._replay.written)
        return not is_asked and self._summary_room(result) > 0

    def summarise(
        self, result: Result, summarise: Summarise, guidance: str | None = None
    ) -> Written | None:
        """Ask the model. Whichever compaction comes next uses its answer, if that is fit to use."""
        if not (room := self._summary_room(result)):
            return None
        asked = summary.question(room, guidance)
        answer = summarise(result.messages, asked)
        entry = summary.checked(answer, asked, result.messages, self._end, self.counts.text)
        self._replay.add_written(written := Written(self._end, entry))
        return written

    def is_past_soft_mark(self, result: Result) -> bool:
        """Whether the next turns are likely to overflow, and there are old ones to compact."""
        if (left := self._room_left(result)) is None:
            return False
        parent = result.checkpoint or self._replay.start
        return left < self._lead() or self._replay.prepared(parent) is not None

    def prepare(self, result: Result) -> Prepared | None:
        """Have the next checkpoint ready, with the newest summary."""
        parent = result.checkpoint or self._replay.start
        ready = self._replay.prepared(parent)
        if ready is None or self._replay.newer_summary(ready, self._end):
            ready = self._replay.compacted(self._draft(parent, result), ahead=True)
            if ready.compactions == parent.compactions:
                return None
            ready = self._replay.add_prepared(parent, ready)
        newer = self.history.messages[ready.end :]
        return Prepared(ready.name, ready.prompt(self.history.head, newer, self._recalled(ready)))

    def _room_left(self, result: Result) -> int | None:
        """Tokens until the next compaction. None if that is far off, or nothing can be prepared."""
        history, tokens = self.history, result.report.tokens_after
        if not history.has_news or history.messages[-1].role == "assistant" or result.handover:
            return None
        if result.checkpoint is None and tokens * 5 < self.policy.limit(0) * 3:
            return None
        checkpoint = result.checkpoint or self._replay.start
        tokens += self._replay.reserved(checkpoint, self._end) - result.report.recalled_tokens
        return self._replay.limit(self._end) - tokens

    def _lead(self) -> int:
        largest = max(len(message.content) for message in self.history.messages[-_RECENT_MESSAGES:])
        return lead(self._replay.limit(self._end) - self._replay.frame, largest // CHARS_PER_TOKEN)

    def _summary_room(self, result: Result) -> int:
        """Zero if the window leaves too little: a short summary would replace a fuller one."""
        room = self.policy.window - result.report.tokens_after - summary.INSTRUCTION_TOKENS
        room = min(room, self.policy.summary)
        return room if room >= max(summary.LEAST_TOKENS, self.policy.summary // 3) else 0

    def _draft(self, checkpoint: Checkpoint, live: Result) -> Checkpoint:
        tokens = live.report.tokens_after - live.report.recalled_tokens
        return self._replay.draft(checkpoint, self._end, tokens)

    def _with_notes(self, wires: list[Wire], size: int) -> Result:
        if self.history.notes:
            room = min(self.policy.untouched - size, self.policy.untouched // 8)
            start = self._replay.start
            start = replace(start, allowance=replace(start.allowance, base=room))
            if self._recalled(start):
                return replace(self._result(start, size, start), checkpoint=None)
        return Result(wires, report(self.history, self.policy, size, len(wires)))

    def _recalled(self, checkpoint: Checkpoint) -> dict[int, str]:
        digests, most = self._replay.digests, blocks.most(self.policy)
        return Recall(self.history, checkpoint, self.counts, self._cache, digests, most).blocks()

    def _result(self, checkpoint: Checkpoint, bare: int, found: Checkpoint) -> Result:
        head, newer = self.history.head, self.history.messages[checkpoint.end :]
        recalled = self._recalled(checkpoint)
        wires = checkpoint.prompt(head, newer, recalled)
        tokens = self.counts.prompt(wires) if recalled else bare
        if tokens > max(self.policy.servable, bare):  # the template spent more than any known does
            wires, tokens, recalled = checkpoint.prompt(head, newer), bare, {}
        self._check(wires)
        told = report(self.history, self.policy, tokens, len(wires), checkpoint, tokens - bare)
        result = Result(wires, told, checkpoint, recalled=tuple(recalled.values()))
        if checkpoint.name == found.name:
            return result
        return replace(result, removed_now=checkpoint.removed - found.removed, replaced=found)

    def _check(self, wires: list[Wire]) -> None:
        """A prompt that broke the firmest promise would look like a right one, so raise instead."""
        kept = {id(wire) for wire in wires}
        for message in (*self.history.head, *self._replay.protected(self._end)):
            if id(message.wire) not in kept and not any(
                message.text in text_of(wire) for wire in reversed(wires)
            ):
                raise AssertionError(f"message {message.index} is protected, and was altered")


def as_sent(history: History, alternates: bool) -> list[Wire]:
    """The prompt with no new compaction. A handover stands for the turns that it covers."""
    start = Replay.starting(history, 0, alternates)
    return start.prompt(history.head, history.messages[start.end :])
