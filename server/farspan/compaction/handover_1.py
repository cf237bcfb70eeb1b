"""Reads handovers of format 1, which clients have stored. Nothing that one holds is dropped."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import msgspec

from farspan.compaction.budget import CHARS_PER_TOKEN
from farspan.compaction.memory.record import LEFT_OUT, MAYBE, RULE, Entry, Kind, Memory, Piece
from farspan.compaction.messages import Form, Voice, Wire, as_text, text_of


class _Quote(NamedTuple):
    text: str
    rank: int
    """0 for a rule, 1 for what read like one, and higher for other words."""
    place: tuple[int, int]
    system: bool
    cost: int


class _Memory(msgspec.Struct):
    quotes: list[_Quote] = []
    entries: list[tuple[str, str, int, bool, int]] = []
    """A path, an identifier or an error, and which of the three it is."""
    commitments_left_out: int = 0
    records: list[tuple[str, list[str], int]] = []
    """A subject, and what the model claimed of it."""


class Turn(msgspec.Struct):
    wire: Wire
    voice: Voice
    form: Form
    recalled: str | None = None


class Stored(msgspec.Struct):
    turns: list[Turn]
    memory: _Memory | None = None
    shown: _Memory | None = None
    compactions: int = 0
    origin: str = ""


def migrated(stored: Stored) -> tuple[list[Turn], Memory]:
    """The turns that stay, and a memory whose places are indexes among them.

    Format 1 put stubs in the assistant's turns. Those turns move to the memory with their results.
    """
    old = stored.memory or stored.shown or _Memory()
    entries, turns, is_moved = list(_entries(old)), list[Turn](), False
    for turn in stored.turns:
        if turn.voice is not Voice.TOOL:
            is_pending = turn is stored.turns[-1] and bool(turn.wire.get("tool_calls"))
            is_moved = (
                turn.voice is Voice.ASSISTANT and turn.form is not Form.RAW and not is_pending
            )
        if is_moved:
            calls = (as_text(call["function"]) for call in turn.wire.get("tool_calls") or ())
            label = "→" if turn.voice is Voice.TOOL else "assistant:"
            entries.append(_line(" ".join([label, text_of(turn.wire), *calls]), len(turns)))
        else:
            turns.append(turn)
    return turns, Memory(tuple(entries), old.commitments_left_out)


def _entries(old: _Memory) -> Iterator[Entry]:
    for _, group in groupby(sorted(old.quotes, key=lambda q: q.place), lambda q: q.place[0]):
        pieces, number = list[Piece](), 0
        for quote in group:
            binds = {0: RULE, 1: MAYBE}.get(quote.rank, 0)
            pieces += [LEFT_OUT] * (quote.place[1] > number)
            pieces.append(Piece(f"{quote.text} ", quote.cost, 6, binds=binds))
            number = quote.place[1] + 1
        kind: Kind = "system" if quote.system else "person"
        yield Entry(kind, 0, tuple(pieces))
    for subject, claims, _ in reversed(old.records):
        yield _line(f"the assistant noted, {subject or 'open question'}: {' // '.join(claims)}", 0)
    for name, found in groupby(sorted(old.entries, key=lambda e: e[1]), lambda e: e[1]):
        pieces = [Piece(f"{text} | ", cost + 1, 1 + used) for text, _, _, used, cost in found]
        yield Entry("earlier", 0, (Piece(f"→ {name}: ", 3, 0, lead=True), *pieces))


def _line(text: str, place: int) -> Entry:
    return Entry("earlier", place, (Piece(text, len(text) // CHARS_PER_TOKEN + 8, 3),))
