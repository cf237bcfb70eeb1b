"""From a history of any length to a prompt that fits.

The prompt is defined by a replay: walk the history, and compact at each point where a client's
request would have overflowed. So it is a function of the history alone. A server that saw every
turn, one that has just started and the command line all arrive at the same prompt, and
checkpoints only save them the walk.
"""

import collections
from dataclasses import dataclass, replace

from farspan.compaction.budget import Policy, crowds
from farspan.compaction.checkpoints import Checkpoint, Checkpoints
from farspan.compaction.history import History
from farspan.compaction.messages import Message, Wire
from farspan.compaction.report import STAGES, Report, Stage
from farspan.compaction.ruler import Counter, Ruler
from farspan.compaction.stages import Compaction
from farspan.errors import PromptTooLong


@dataclass(frozen=True)
class Result:
    messages: list[Wire]
    report: Report
    removed_now: collections.Counter[str]
    """Tokens by stage that this call removed. It is empty if a checkpoint served as it was."""


def compact(
    history: History, policy: Policy, counter: Counter, checkpoints: Checkpoints, scope: bytes = b""
) -> Result:
    """Fit the history, or raise PromptTooLong.

    `scope` names all else that the prompt depends on: tenant, tools and template options.
    """
    ruler = Ruler(counter)
    wires = [message.wire for message in history.messages]
    size = None if ruler.exceeds(history.messages, policy.window) else ruler.prompt(wires)
    if size is not None and size <= policy.untouched:
        return _unchanged(wires, size, policy)

    replay = _Replay(history, policy, ruler)
    if not replay.is_hopeless(len(wires)):
        result = replay.run(checkpoints, scope)
        if result.report.compacted and result.report.tokens_after <= policy.servable:
            return result

    size = size or ruler.prompt(wires)
    if size < policy.window:  # nothing can make more room, and vLLM would answer it
        return _unchanged(wires, size, policy)
    raise PromptTooLong(
        size,
        policy.window,
        "Compaction never alters the system prompt, the tools, pinned messages or the newest user "
        f"message, which take about {replay.floor(len(wires))} tokens. The last turn must stay "
        f"too, and the answer needs {policy.window - policy.servable} tokens. Send less, or set "
        "farspan.shorten_newest to have the newest message shortened.",
    )


def _unchanged(wires: list[Wire], tokens: int, policy: Policy) -> Result:
    report = Report(False, policy.window, tokens, tokens, len(wires), len(wires))
    return Result(wires, report, collections.Counter())


class _Replay:
    def __init__(self, history: History, policy: Policy, ruler: Ruler) -> None:
        self.history, self.policy, self.ruler = history, policy, ruler
        self.frame = ruler.frame(history.head)

    def run(self, checkpoints: Checkpoints, scope: bytes) -> Result:
        history, policy = self.history, self.policy
        rules = policy.window, policy.limit(0), policy.shorten_newest, scope
        digests = history.digests(repr(rules).encode())
        found = checkpoints.newest(digests) or Checkpoint(len(history.head), self.frame)

        # `tokens` never understates the prompt: it is a real count plus upper estimates of what
        # came since. So the template is rendered only where the limit may have been passed.
        checkpoint, tokens, seen = found, found.tokens, found.end
        for end in history.stops(found.end):
            tokens += self.ruler.messages(history.messages[seen:end])
            seen = end
            limit = policy.limit(self.floor(end))
            if end < len(history.messages) and (tokens <= limit or self.is_hopeless(end)):
                continue
            newer = history.messages[checkpoint.end : end]
            tokens = self.ruler.prompt(checkpoint.prompt(history.head, newer))
            if tokens > limit:
                messages = (*checkpoint.messages, *newer)
                draft = replace(checkpoint, end=end, tokens=tokens, messages=messages)
                checkpoint = self._compaction(end, limit).run(draft)
                checkpoints.add(digests[end], checkpoint)
                tokens = checkpoint.tokens

        wires = checkpoint.prompt(history.head, history.messages[checkpoint.end :])
        report = self._report(checkpoint, tokens, len(wires))
        return Result(wires, report, checkpoint.removed - found.removed)

    def floor(self, end: int) -> int:
        """Tokens that compaction may not touch, in a request that ends at `end`."""
        return self.frame + self.ruler.messages(self._protected(end))

    def is_hopeless(self, end: int) -> bool:
        """A request that ended here was refused, so it left no checkpoint."""
        return self.floor(end) > self.policy.window + self.policy.window // 8

    def _protected(self, end: int) -> list[Message]:
        protected = self.history.protected(end)
        if self.policy.shorten_newest:
            limit = self.policy.limit(self.policy.window)
            if crowds(self.frame + self.ruler.messages(protected), limit):
                return [message for message in protected if message.pinned]
        return protected

    def _compaction(self, end: int, limit: int) -> Compaction:
        protected = frozenset(message.index for message in self._protected(end))
        memory_budget = max(self.policy.limit(self.frame) - self.frame, 0) // 4
        return Compaction(
            self.history, self.ruler, protected, self.floor(end), limit, memory_budget
        )

    def _report(self, checkpoint: Checkpoint, tokens: int, messages: int) -> Report:
        before = left = tokens + checkpoint.removed.total()
        stages = []
        for name in STAGES:
            stages.append(Stage(name, left, left - checkpoint.removed[name]))
            left -= checkpoint.removed[name]
        return Report(
            compacted=checkpoint.compactions > 0,
            window=self.policy.window,
            tokens_before=before,
            tokens_after=tokens,
            messages_before=len(self.history.messages),
            messages_after=messages,
            compactions=checkpoint.compactions,
            stages=tuple(stages),
            commitments_left_out=checkpoint.shown.commitments_left_out if checkpoint.shown else 0,
        )
