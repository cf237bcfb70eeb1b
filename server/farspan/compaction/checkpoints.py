"""A checkpoint is the compacted form of a history's first `end` messages."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import msgspec

from farspan.compaction.memory import Memory, defanged
from farspan.compaction.messages import Message, Voice, Wire, text_key

_ACKNOWLEDGEMENT = "Understood."
_GAP = "[farspan: turns were left out here]"
_BYTES_PER_RECORD = 300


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
    messages: tuple[Message, ...] = ()
    memory: Memory | None = None
    shown: Memory | None = None
    """The memory as the prompt has it. A large message can crowd it for a while, not for good."""
    compactions: int = 0
    summaries: int = 0
    """Of those compactions, how many used what the model wrote."""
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
        """The system prompt, the memory, and the turns that remain.

        The memory and recalled passages are user messages, as they quote tool text.
        """
        wires = [message.wire for message in head]
        if self.shown:
            wires.append({"role": "user", "content": self.shown.block()})
        recalled = {**self.recalled, **(recalled or {})}
        speaks = self.compactions or recalled
        for message in self.remaining(len(head), newer):
            if message.index in recalled:
                wires.append({"role": "user", "content": recalled[message.index]})
                wires.append({"role": "assistant", "content": _ACKNOWLEDGEMENT})
            forgeable = speaks and message.voice is Voice.TOOL and not message.pinned
            wires.append(_defanged(message) if forgeable else message.wire)
        return wires

    def remaining(self, start: int, newer: Sequence[Message]) -> Iterator[Message]:
        """Where turns are missing, a filler keeps the roles alternating, as some templates ask."""
        last_role, expected = ("user", -1) if self.shown else ("", start)
        for message in (*self.messages, *newer):
            if message.index != expected and last_role:
                if message.role == "user" and last_role != "assistant":
                    yield _filler("assistant", _ACKNOWLEDGEMENT, Voice.ASSISTANT)
                elif message.role == last_role == "assistant":
                    yield _filler("user", _GAP, Voice.TOOL)
            yield message
            last_role, expected = message.role, message.index + 1

    @property
    def size(self) -> int:
        """Roughly the bytes that it holds."""
        memory = self.memory or Memory()
        noted = [quote.text for quote in memory.quotes] + [entry.text for entry in memory.entries]
        noted += [record.text for record in memory.records]
        text = len(msgspec.json.encode([message.wire for message in self.messages]))
        records = 1 + len(noted) + 3 * len(self.messages)
        return 2 * text + sum(map(len, noted)) + records * _BYTES_PER_RECORD


def _filler(role: str, text: str, voice: Voice) -> Message:
    return Message({"role": role, "content": text}, text, voice, -1)


def _defanged(message: Message) -> Wire:
    if defanged(message.text) == message.text:
        return message.wire
    content = message.wire["content"]
    if isinstance(content, str):
        return {**message.wire, "content": defanged(content)}
    parts = [{**p, key: defanged(p[key])} if (key := text_key(p)) else p for p in content]
    return {**message.wire, "content": parts}
