"""A compacted conversation that a client carries, and can bring back to any server."""

import secrets
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec

from farspan.compaction import handover_1
from farspan.compaction.memory import blocks
from farspan.compaction.memory.record import Coverage, Memory
from farspan.compaction.messages import Form, Voice, Wire
from farspan.errors import RequestError

PLACE = f"farspan-handover-{secrets.token_hex(16)}"
"""The content of a user message that shows where in a request a handover stood."""

_FORMAT = 2


@dataclass(frozen=True)
class Demand:
    """A client's request for a handover."""

    above: int = 0
    """Only if the prompt is longer than this, or does not fit."""
    instructions: str | None = None
    """The client's words to the summariser."""
    answer: bool = True


@dataclass(frozen=True)
class SummaryUsage:
    input_tokens: int
    cached_tokens: int
    output_tokens: int


@dataclass(frozen=True)
class Carried:
    wire: Wire
    voice: Voice
    form: Form
    recalled: str | None = None
    """The passages that lead it."""
    block: str | None = None
    """The block of the memory that leads those."""


@dataclass(frozen=True)
class Handover:
    """Clients store these, so each field here and in the memory belongs to the format."""

    turns: Sequence[Carried]
    memory: Memory = field(default_factory=Memory)
    """Its places count back from the end of the turns."""
    last_block: str | None = None
    """It follows the turns, if the last one was folded."""
    coverage: Coverage = field(default_factory=Coverage)
    compactions: int = 0
    origin: str = ""
    """Names the conversation."""
    format: int = _FORMAT

    def dumps(self) -> bytes:
        return msgspec.json.encode(self)

    @staticmethod
    def loads(data: bytes) -> "Handover":
        if (version := msgspec.json.decode(data, type=_Header).format) > _FORMAT:
            raise RequestError(
                f"the compaction has format {version} > {_FORMAT}: a newer farspan made it"
            )
        if version == 1:
            return _migrated(msgspec.json.decode(data, type=handover_1.Stored))
        return msgspec.json.decode(data, type=Handover)


def renumbered(memory: Memory, indexes: Sequence[int]) -> Memory:
    """For a handover whose turns had these indexes. Each entry stays between the same two."""
    count = len(memory.entries) + 1
    return memory.moved(
        [
            bisect_left(indexes, entry.place) - len(indexes) - 1 + number / count
            for number, entry in enumerate(memory.entries, 1)
        ]
    )


def _migrated(stored: handover_1.Stored) -> Handover:
    turns, memory = handover_1.migrated(stored)
    texts = blocks.write(memory, range(len(turns) + 1))
    carried = [
        Carried(t.wire, t.voice, t.form, t.recalled, texts.get(n)) for n, t in enumerate(turns)
    ]
    coverage = Coverage(sum(entry.cost for entry in memory.entries), memory.orders_left_out)
    memory = renumbered(memory, range(len(turns)))
    last_block = texts.get(len(turns))
    return Handover(carried, memory, last_block, coverage, stored.compactions, stored.origin)


class _Header(msgspec.Struct):
    format: int
