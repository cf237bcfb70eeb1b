"""From a history of any length to a prompt that fits.

The prompt is defined by a replay: walk the history, and compact at each point where a client's
request would have overflowed. Without a model it is a function of the history alone. A server that
has just started and the command line arrive at the same prompt, and checkpoints only save them the
walk. Where the next checkpoint was prepared ahead, the walk takes that one.
"""

import collections
import hashlib
from dataclasses import dataclass, replace
from functools import cached_property

from farspan.compaction import summary
from farspan.compaction.budget import Policy, lead
from farspan.compaction.cache import Cache
from farspan.compaction.checkpoints import Checkpoint
from farspan.compaction.handover import Carried, Demand, Handover
from farspan.compaction.history import History
from farspan.compaction.memory import Memory
from farspan.compaction.messages import Wire, text_of
from farspan.compaction.recall import blocks
from farspan.compaction.recall.blocks import Recall
from farspan.compaction.replay import Replay
from farspan.compaction.report import Report, report
from farspan.compaction.summary import Summarise
from farspan.compaction.token_counts import CHARS_PER_TOKEN, TokenCounts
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


class Compactor:
    """For one request. `scope` names all else that its prompt depends on, such as the tenant."""

    def __init__(
        self,
        history: History,
        policy: Policy,
        counts: TokenCounts,
        cache: Cache,
        scope: bytes = b"",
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

        wires = as_sent(history)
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
            forced = self._next(checkpoint, result, summarise, demand.instructions, ahead=False)
            result = self._result(forced, forced.tokens, result.replaced or checkpoint)
            checkpoint = forced
        recalled = {**checkpoint.recalled, **self._recalled(checkpoint)}
        newer = self.history.messages[checkpoint.end :]
        turns = [
            Carried(m.wire, m.voice, m.form, recalled.get(m.index))
            for m in checkpoint.remaining(len(self.history.head), newer)
        ]
        memory, shown = (m and m.shifted(-self._end) for m in (checkpoint.memory, checkpoint.shown))
        handover = Handover(turns, memory, shown, checkpoint.compactions, self.history.origin)
        return replace(result, handover=handover)

    def is_past_soft_mark(self, result: Result) -> bool:
        """Whether the next turns are likely to overflow, and there are old ones to compact."""
        history, tokens = self.history, result.report.tokens_after
        if not history.has_news or history.messages[-1].role == "assistant" or result.handover:
            return False
        if result.checkpoint is None and tokens * 4 < self.policy.limit(0) * 3:
            return False
        checkpoint = result.checkpoint or self._replay.start
        tokens += self._replay.reserved(checkpoint, self._end) - result.report.recalled_tokens
        limit = self._replay.limit(self._end)
        largest = max(len(message.content) for message in history.messages[-_RECENT_MESSAGES:])
        if tokens > limit - lead(limit - self._replay.frame, largest // CHARS_PER_TOKEN):
            return True
        return self._replay.prepared(checkpoint) is not None

    def prepare(
        self, result: Result, summarise: Summarise | None, guidance: str | None = None
    ) -> list[Wire] | None:
        """Have the next checkpoint ready. The result is its prompt as of now, to be prefilled."""
        parent = result.checkpoint or self._replay.start
        ready = self._replay.prepared(parent)
        if ready is None:
            ready = self._next(parent, result, summarise, guidance, ahead=True)
            if ready.compactions == parent.compactions:
                return None
            ready = self._replay.add_prepared(parent, ready)
        newer = self.history.messages[ready.end :]
        return ready.prompt(self.history.head, newer, self._recalled(ready))

    def lineage(self, checkpoint: Checkpoint | None) -> bytes:
        """Names the requests of one conversation that are served from this checkpoint."""
        name = checkpoint.name if checkpoint else b""
        return hashlib.sha256(self._scope + name + self.history.origin.encode()).digest()

    def _next(
        self,
        checkpoint: Checkpoint,
        live: Result,
        summarise: Summarise | None,
        guidance: str | None,
        *,
        ahead: bool,
    ) -> Checkpoint:
        """The checkpoint after this one, at the end of the history, with the model's notes."""
        tokens = live.report.tokens_after - live.report.recalled_tokens
        draft = self._replay.draft(checkpoint, self._end, tokens)
        if summarise and self.policy.remembers:
            asked = summary.question(self._replay.memory_budget // 4, guidance)
            source = [self.history.messages[message.index] for message in draft.messages]
            answer = summarise(live.messages, asked)
            noted = summary.with_summary(draft.memory or Memory(), answer, source, self.counts.text)
            if noted:
                made = self._replay.compacted(replace(draft, memory=noted), ahead=ahead, asked=True)
                if made.compactions > draft.compactions:
                    return replace(made, summaries=made.summaries + 1)
        return self._replay.compacted(draft, ahead=ahead, asked=True)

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
            wires, tokens = checkpoint.prompt(head, newer), bare
        self._check(wires)
        told = report(self.history, self.policy, tokens, len(wires), checkpoint, tokens - bare)
        if checkpoint.name == found.name:
            return Result(wires, told, checkpoint)
        return Result(wires, told, checkpoint, checkpoint.removed - found.removed, found)

    def _check(self, wires: list[Wire]) -> None:
        """A prompt that broke the firmest promise would look like a right one, so raise instead."""
        kept = {id(wire) for wire in wires}
        for message in (*self.history.head, *self._replay.protected(self._end)):
            if id(message.wire) not in kept and not any(
                text_of(wire) == message.text for wire in reversed(wires)
            ):
                raise AssertionError(f"message {message.index} is protected, and was altered")


def as_sent(history: History) -> list[Wire]:
    """The prompt with no new compaction. A handover stands for the turns that it covers."""
    start = Replay.starting(history, 0)
    return start.prompt(history.head, history.messages[start.end :])
