"""What compaction would do to each message of a conversation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from farspan.compaction.budget import Policy
from farspan.compaction.cache import Cache
from farspan.compaction.compactor import Compactor
from farspan.compaction.history import History
from farspan.compaction.messages import Form, Message, Voice, Wire, as_text
from farspan.compaction.report import Report
from farspan.compaction.token_counts import TokenCounts

EXCERPT_CHARS = 2000

Fate = Literal["kept", "shortened", "folded", "dropped"]
"""A folded message leaves the prompt for the memory and recall. A dropped one is just gone."""

_STAGES = {Form.CLEARED: "clear", Form.COMPRESSED: "compress"}


@dataclass(frozen=True)
class Outcome:
    """Of one message. Tokens are those of its reasoning, text and calls, without the template's."""

    role: str
    voice: Voice
    fate: Fate
    tokens_before: int
    tokens_after: int
    excerpt: str
    """What was sent, or both its ends."""
    stage: str | None = None
    """The stage that shortened it."""
    shortened: str | None = None


@dataclass(frozen=True)
class Preview:
    report: Report
    outcomes: list[Outcome]
    """One for each message that was sent."""
    memory: str | None
    recalled: list[str]
    messages: list[Wire]
    """The prompt."""


def preview(history: History, policy: Policy, counts: TokenCounts) -> Preview:
    """The compaction of a server that has not seen this history. It leaves no checkpoint."""
    result = Compactor(history, policy, counts, Cache(max_bytes=0)).fit()
    checkpoint, left = result.checkpoint, history.messages
    if checkpoint:
        left = [*history.head, *checkpoint.messages, *history.messages[checkpoint.end :]]
    by_index = {message.index: message for message in left}
    outcomes = [_outcome(m, by_index.get(m.index), policy, counts.text) for m in history.messages]
    memory = "\n\n".join(checkpoint.blocks.values()) if checkpoint else None
    return Preview(result.report, outcomes, memory or None, list(result.recalled), result.messages)


def _outcome(
    sent: Message, left: Message | None, policy: Policy, count: Callable[[str], int]
) -> Outcome:
    text = _written_out(sent)
    tokens, excerpt = count(text), _excerpt(text)
    if left is None:
        fate: Fate = "folded" if policy.remembers and sent.weight else "dropped"
        return Outcome(sent.role, sent.voice, fate, tokens, 0, excerpt)
    if left.form is Form.RAW:
        return Outcome(sent.role, sent.voice, "kept", tokens, tokens, excerpt)
    short, stage = _written_out(left), _STAGES[left.form]
    return Outcome(sent.role, sent.voice, "shortened", tokens, count(short), excerpt, stage, short)


def _written_out(message: Message) -> str:
    media = (f"[{part.get('type', 'media')}]" for part in message.media)
    functions = (call["function"] for call in message.calls)
    calls = (f"{f['name']}({as_text(f.get('arguments') or '')})" for f in functions)
    return "\n".join(filter(None, (message.reasoning, *media, message.text, *calls)))


def _excerpt(text: str) -> str:
    if len(text) <= EXCERPT_CHARS:
        return text
    end = EXCERPT_CHARS // 2
    return f"{text[:end]}\n[... {len(text) - 2 * end:,} more characters ...]\n{text[-end:]}"
