"""The memory's records. Handovers store them, so a field may be added, and none may change."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Literal

import msgspec
from msgspec.structs import replace

from farspan.compaction.recall.search import terms

Kind = Literal[
    "person",
    "system",
    "reply",  # the assistant's answer to a person
    "said",  # what it said on the way there
    "thought",
    "call",  # with its outcome
    "instructions",
    "skill",
    "plan",
    "summary",
    "earlier",  # a line of a memory that came back as text
    "gap",
]
MAYBE, OPEN, RULE = 1, 2, 3
"""How likely words are to be a standing order: they read a little like one, the assistant only
acknowledged them, or they say that they hold for good."""
_PARTICULAR = re.compile(r"\b\d[\d.,/]*\w|(?<=[\w,;] )['\"(]?[A-ZÀ-ÞА-Я]\w+|`[^`]+`")


class Piece(msgspec.Struct, frozen=True, array_like=True, dict=True):
    """What is kept or left out as one: a sentence, or a few short lines."""

    text: str
    """With the white space that follows it. Empty where pieces were left out."""
    cost: int = 0
    """In tokens."""
    weight: float = 1
    """Its worth, token for token, before its age and its novelty are counted."""
    lead: bool = False
    """The rest of its entry would mislead without it."""
    binds: int = 0
    """0, MAYBE, OPEN or RULE."""

    @cached_property
    def terms(self) -> list[str]:
        return terms(self.text)

    @cached_property
    def particulars(self) -> int:
        """Figures and names. Pleasantries have none."""
        return len(set(_PARTICULAR.findall(self.text)))

    @cached_property
    def phrases(self) -> frozenset[int]:
        return frozenset(map(hash, pairwise(["", *self.terms])))


LEFT_OUT = Piece("")


class Entry(msgspec.Struct, frozen=True, omit_defaults=True):
    """One line of the journal, or one item of the standing context."""

    kind: Kind
    place: float
    """Orders it among the history's messages, by their indexes."""
    pieces: tuple[Piece, ...] = ()
    standing: str = ""
    """Names an item of the standing context. A later one of the same name replaces it."""
    people: int = 0
    """In a gap, how many of the person's messages were left out."""

    @property
    def cost(self) -> int:
        return sum(piece.cost for piece in self.pieces)


class Memory(msgspec.Struct, frozen=True, omit_defaults=True):
    entries: tuple[Entry, ...] = ()
    """Oldest first."""
    orders_left_out: int = 0
    standing_left_out: int = 0
    """In tokens."""

    @property
    def people_left_out(self) -> int:
        return sum(entry.people for entry in self.entries)

    @property
    def summary(self) -> Entry | None:
        return next((entry for entry in self.entries if entry.kind == "summary"), None)

    @property
    def standing_cost(self) -> int:
        return sum(entry.cost for entry in self.entries if entry.standing)

    @property
    def size(self) -> int:
        """Roughly the bytes that it holds, with each piece's terms."""
        return sum(500 + 12 * len(piece.text) for entry in self.entries for piece in entry.pieces)

    def adding(self, new: Iterable[Entry]) -> "Memory":
        entries = sorted((*self.entries, *new), key=lambda entry: entry.place)
        newest = {_name(entry): entry for entry in entries}
        kept = (entry for entry in entries if not _name(entry) or newest[_name(entry)] is entry)
        return replace(self, entries=tuple(kept))

    def moved(self, places: Sequence[float]) -> "Memory":
        pairs = zip(self.entries, places, strict=True)
        return replace(self, entries=tuple(replace(entry, place=at) for entry, at in pairs))


class Coverage(msgspec.Struct, frozen=True):
    """How much a prompt shows of the turns that have left it."""

    tokens: int = 0
    orders_left_out: int = 0
    people_left_out: int = 0
    standing_left_out: int = 0


def _name(entry: Entry) -> str:
    return "summary" if entry.kind == "summary" else entry.standing
