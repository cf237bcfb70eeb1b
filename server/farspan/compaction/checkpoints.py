"""A checkpoint is the compacted form of a history's first `end` messages."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import msgspec

from farspan.compaction.memory.blocks import defanged
from farspan.compaction.memory.record import Coverage, Memory
from farspan.compaction.messages import Message, Voice, Wire, text_key

_BYTES_PER_MESSAGE = 900


@dataclass(frozen=True)
class Allowance:
    """Tokens set aside for recall. They count against the limit whether or not they are used.

    So where a history is compacted does not depend on any search, and a replay makes none.
    """

    since: int = 0
    """The index of the first message that can have passages recalled."""
    base: int = 0
    per_turn: int = 0
    light: bool = False


@dataclass(frozen=True)
class Checkpoint:
    end: int
    tokens: int
    """Of its prompt, by the real template, without recalled passages."""
    alternates: bool
    """Whether the template refuses two user messages in a row."""
    messages: tuple[Message, ...] = ()
    memory: Memory = field(default_factory=Memory)
    """It holds more than the prompt shows, so that a large message crowds it only for a while."""
    blocks: Mapping[int, str] = field(default_factory=dict)
    """What the prompt shows of the memory, by the index of the message that each block leads."""
    coverage: Coverage = field(default_factory=Coverage)
    compactions: int = 0
    summaries: int = 0
    """Of those compactions, how many used a new summary."""
    summarised: int = 0
    """The messages that the newest of those summaries covers."""
    removed: Counter[str] = field(default_factory=Counter)
    """Tokens by stage, over all those compactions."""
    allowance: Allowance = field(default_factory=Allowance)
    recalled: Mapping[int, str] = field(default_factory=dict)
    """Passages that it was handed over with, by the index of the message that they lead."""
    name: bytes = b""
    """Tells it from any other checkpoint of the same messages."""

    def prompt(
        self,
        head: Sequence[Message],
        newer: Sequence[Message] = (),
        recalled: Mapping[int, str] | None = None,
    ) -> list[Wire]:
        """The system prompt, and the turns that remain with the memory between them.

        The memory and recalled passages are user messages: they quote tool text, so they cannot be
        the system's, and the model would imitate them if they were the assistant's.
        """
        wires, after_own = [message.wire for message in head], False
        for wire, is_own in self._turns(newer, {**self.recalled, **(recalled or {})}):
            follows_user = bool(wires) and wires[-1]["role"] == wire["role"] == "user"
            if self.alternates and follows_user and (is_own or after_own):
                wire = _joined(wires.pop(), wire)
            wires.append(wire)
            after_own = is_own
        return wires

    def _turns(
        self, newer: Sequence[Message], recalled: Mapping[int, str]
    ) -> Iterator[tuple[Wire, bool]]:
        """Each message, and whether farspan wrote it."""
        speaks = self.compactions or recalled
        for message in (*self.messages, *newer):
            for text in filter(None, (self.blocks.get(message.index), recalled.get(message.index))):
                yield {"role": "user", "content": text}, True
            forgeable = speaks and message.voice is Voice.TOOL and not message.pinned
            yield (_defanged(message) if forgeable else message.wire), False
        if not newer and self.end in self.blocks:
            yield {"role": "user", "content": self.blocks[self.end]}, True

    @property
    def size(self) -> int:
        """Roughly the bytes that it holds."""
        text = len(msgspec.json.encode([[m.wire for m in self.messages], [*self.blocks.values()]]))
        return 2 * text + self.memory.size + (1 + len(self.messages)) * _BYTES_PER_MESSAGE


def _joined(first: Wire, second: Wire) -> Wire:
    contents = first.get("content") or "", second.get("content") or ""
    if all(isinstance(content, str) for content in contents):
        return {**first, **second, "content": "\n\n".join(contents)}
    lists = (c if isinstance(c, list) else [{"type": "text", "text": c}] for c in contents)
    return {**first, **second, "content": [part for parts in lists for part in parts]}


def _defanged(message: Message) -> Wire:
    if defanged(message.text) == message.text:
        return message.wire
    content = message.wire["content"]
    if isinstance(content, str):
        return {**message.wire, "content": defanged(content)}
    parts = [{**p, key: defanged(p[key])} if (key := text_key(p)) else p for p in content]
    return {**message.wire, "content": parts}
