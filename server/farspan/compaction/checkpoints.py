"""A checkpoint is the compacted form of a history's first `end` messages."""

import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec
from cachetools import LRUCache

from farspan.compaction.memory import Memory, defanged
from farspan.compaction.messages import Message, Voice, Wire, text_key

_ACKNOWLEDGEMENT = {"role": "assistant", "content": "Understood."}
_GAP = {"role": "user", "content": "[farspan: turns were left out here]"}
_BYTES_PER_RECORD = 300


@dataclass(frozen=True)
class Checkpoint:
    end: int
    tokens: int
    """Of its prompt, by the real template."""
    messages: tuple[Message, ...] = ()
    memory: Memory | None = None
    shown: Memory | None = None
    """The memory as the prompt has it. A large message can crowd it for a while, not for good."""
    compactions: int = 0
    removed: Counter[str] = field(default_factory=Counter)
    """Tokens by stage, over all those compactions."""

    def prompt(self, head: Sequence[Message], newer: Sequence[Message] = ()) -> list[Wire]:
        """The system prompt, the memory, and the turns that remain.

        The memory is a user message, as it quotes tool text. Where turns are missing, a filler
        keeps the roles alternating, which some templates demand.
        """
        wires = [message.wire for message in head]
        last_role, expected = "", len(head)
        if self.shown:
            wires.append({"role": "user", "content": self.shown.block()})
            last_role, expected = "user", -1
        for message in (*self.messages, *newer):
            if message.index != expected and last_role:
                if message.role == "user" and last_role != "assistant":
                    wires.append(dict(_ACKNOWLEDGEMENT))
                elif message.role == last_role == "assistant":
                    wires.append(dict(_GAP))
            forgeable = self.compactions and message.voice is Voice.TOOL and not message.pinned
            wires.append(_defanged(message) if forgeable else message.wire)
            last_role, expected = message.role, message.index + 1
        return wires

    @property
    def size(self) -> int:
        """Roughly the bytes that it holds."""
        memory = self.memory or Memory()
        noted = [quote.text for quote in memory.quotes] + [entry.text for entry in memory.entries]
        text = len(msgspec.json.encode([message.wire for message in self.messages]))
        records = 1 + len(noted) + 3 * len(self.messages)
        return 2 * text + sum(map(len, noted)) + records * _BYTES_PER_RECORD


def _defanged(message: Message) -> Wire:
    if defanged(message.text) == message.text:
        return message.wire
    content = message.wire["content"]
    if isinstance(content, str):
        return {**message.wire, "content": defanged(content)}
    parts = [{**p, key: defanged(p[key])} if (key := text_key(p)) else p for p in content]
    return {**message.wire, "content": parts}


class Checkpoints:
    """A bounded cache in memory. Losing an entry costs time only: the history can remake it."""

    def __init__(self, max_bytes: int) -> None:
        self._cache: LRUCache[bytes, tuple[Checkpoint, int]] = LRUCache(
            max_bytes, getsizeof=lambda entry: entry[1]
        )
        self._lock = threading.Lock()

    def newest(self, digests: dict[int, bytes]) -> Checkpoint | None:
        with self._lock:
            for digest in reversed(digests.values()):
                if digest in self._cache:
                    return self._cache[digest][0]
        return None

    def add(self, digest: bytes, checkpoint: Checkpoint) -> None:
        size = checkpoint.size
        with self._lock:
            if size <= self._cache.maxsize:
                self._cache[digest] = checkpoint, size
