"""Chooses the pieces of a memory that fit a budget.

In order: the standing context, on a budget of its own; the summary; standing orders; calls that
changed something; the person's other words; and then all else. Within each, pieces go by their
worth. That is a piece's weight, less if it is old or is said again later, and more if its words are
rare or particular.
"""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from msgspec.structs import replace

from farspan.compaction.budget import level
from farspan.compaction.memory.record import LEFT_OUT, MAYBE, OPEN, RULE, Entry, Memory, Piece
from farspan.compaction.messages import Message

_PER_ENTRY, _PER_PIECE, _PER_TAGGED = 6, 1, 16
"""Tokens for labels, tags and the marks of gaps."""
_ORDER_SHARES = (RULE, 0.7), (OPEN, 0.5), (MAYBE, 0.2)
"""Each kind's share of what those before it have left."""
_WEIGHTY = 3
"""A person's own words and a call that changes something weigh this much. Pastes do not."""
_SPOKEN = "person", "system"
_RECENT_REQUESTS = 3
_SHORT_REQUEST = 200
_BARE_REPLY, _REPORT = 5, 40

_At = tuple[int, int]
"""An entry's number, and a piece's within it."""


class Selection:
    def __init__(self, memory: Memory, request: Message | None, raw: Sequence[int]) -> None:
        """`raw` has the indexes of the messages that stay in the prompt, as `request` does."""
        self._memory, self._entries, self._raw = memory, memory.entries, raw
        self._worth = dict(_worths(memory, request))
        self._ranked = sorted(self._worth, key=lambda at: (-self._worth[at], -at[0], at[1]))
        self._outcomes = self._find_outcomes()

    def within(self, standing: int, budget: int) -> Memory:
        """The budget is for the summary and the journal."""
        self._taken: set[_At] = set()
        self._open: set[int] = set()
        self._take_standing(standing)
        ranked = [at for at in self._ranked if not self._entries[at[0]].standing]
        summary = [at for at in ranked if self._entries[at[0]].kind == "summary"]
        left = budget - self._take(summary, budget // 2)
        ranked = [at for at in ranked if _stands_alone(self._entries[at[0]])]
        for binds, share in _ORDER_SHARES:
            orders = [at for at in ranked if self._piece(at).binds == binds]
            # If a rule and what came of it do not both fit, the rule matters more.
            left -= self._take(orders, int(left * share), outcomes=binds != RULE)
            answered = (self._outcomes.get(at[0]) for at in orders if at in self._taken)
            left -= self._take(filter(None, answered), left)
        weighty = [at for at in ranked if self._piece(at).weight >= _WEIGHTY]
        for kinds, share in ((("call",), 1 / 6), (_SPOKEN, 3 / 5)):
            chosen = (at for at in weighty if self._entries[at[0]].kind in kinds)
            left -= self._take(chosen, int(left * share))
        self._take(ranked, left)
        return self._chosen()

    def _take_standing(self, budget: int) -> None:
        """The largest items are shortened first. Orders stay, and then the opening."""
        items = [number for number, entry in enumerate(self._entries) if entry.standing]
        costs = [self._cost(self._needed(list(self._pieces(number)))) for number in items]
        cap = level(costs, budget)
        for number in items:
            self._take(sorted(self._pieces(number), key=lambda at: -self._piece(at).binds), cap)

    def _take(self, candidates: Iterable[_At], budget: int, outcomes: bool = True) -> int:
        left = budget
        for at in candidates:
            if self._piece(at).cost < left and at not in self._taken:
                needed = self._needed([at], outcomes)
                if (cost := self._cost(needed)) <= left:
                    self._taken |= needed
                    self._open.update(number for number, _ in needed)
                    left -= cost
        return budget - left

    def _needed(self, wanted: list[_At], outcomes: bool = True) -> set[_At]:
        """These pieces of one entry, with its leads. A person's words bring what came of them."""
        if not wanted or (number := wanted[0][0]) in self._open:
            return set(wanted)
        needed = {*wanted, *(at for at in self._pieces(number) if self._piece(at).lead)}
        if outcomes and (outcome := self._outcomes.get(number)):
            needed |= self._needed([outcome])
        return needed - self._taken

    def _cost(self, pieces: set[_At]) -> int:
        opened = (self._entries[number] for number in {n for n, _ in pieces} - self._open)
        frames = (_PER_TAGGED if e.standing or e.kind == "summary" else _PER_ENTRY for e in opened)
        return sum(self._piece(at).cost + _PER_PIECE for at in pieces) + sum(frames)

    def _find_outcomes(self) -> dict[int, _At]:
        """For each message of the person's, the best piece of the reply, or else of a call.

        Plain talk has none: one sentence of a long answer says no more than the mark of its gap.
        """
        asked_by, person, is_talk = {}, None, {}
        for number, entry in enumerate(self._entries):
            if entry.kind == "person" or entry.people:
                person = number
                is_talk[number] = not any(piece.binds or piece.lead for piece in entry.pieces)
            elif person is not None and entry.kind in ("reply", "call", "said"):
                asked_by[number] = person
                is_long = entry.cost > _REPORT or LEFT_OUT in entry.pieces
                is_talk[person] &= entry.kind == "reply" and is_long
            elif person is not None and entry.kind == "gap":
                is_talk[person] = False
        outcomes: dict[int, _At] = {}
        for at in sorted(self._ranked, key=lambda at: self._entries[at[0]].kind != "reply"):
            if at[0] in asked_by and not is_talk[asked_by[at[0]]]:
                outcomes.setdefault(asked_by[at[0]], at)
        return outcomes

    def _chosen(self) -> Memory:
        entries: list[Entry] = []
        said = {self._piece(at).text for at in self._taken}
        orders = standing = 0
        for number, entry in enumerate(self._entries):
            kept: list[Piece] = []
            for at, piece in enumerate(entry.pieces):
                if (number, at) in self._taken:
                    kept.append(piece)
                    continue
                kept += [LEFT_OUT] * (not kept or bool(kept[-1].text))
                standing += piece.cost * bool(entry.standing)
                orders += piece.binds >= OPEN and entry.kind in _SPOKEN and piece.text not in said
            if number in self._open:
                entries.append(replace(entry, pieces=tuple(kept)))
            elif entry.kind not in ("summary", "said", "thought"):
                self._leave_gap(entries, entry)
        before = self._memory
        return Memory(
            tuple(entries), before.orders_left_out + orders, before.standing_left_out + standing
        )

    def _leave_gap(self, entries: list[Entry], gone: Entry) -> None:
        """Gaps that no message or entry lies between become one."""
        gap = Entry("gap", gone.place, people=gone.people + (gone.kind == "person"))
        last = entries[-1] if entries and entries[-1].kind == "gap" else None
        if last and bisect_left(self._raw, last.place) == bisect_left(self._raw, gap.place):
            gap = replace(entries.pop(), people=last.people + gap.people)
        entries.append(gap)

    def _pieces(self, number: int) -> Iterator[_At]:
        return ((number, at) for at, piece in enumerate(self._entries[number].pieces) if piece.text)

    def _piece(self, at: _At) -> Piece:
        return self._entries[at[0]].pieces[at[1]]


def _stands_alone(entry: Entry) -> bool:
    """A reply such as "Done." says nothing without the request, which brings it along."""
    is_bare = entry.kind == "reply" and entry.pieces[0].text and entry.cost <= _BARE_REPLY
    return entry.kind != "summary" and not is_bare


def _worths(memory: Memory, request: Message | None) -> Iterator[tuple[_At, float]]:
    entries, summary = memory.entries, memory.summary
    spoken = _Rarity(entry for entry in entries if entry.kind in _SPOKEN)
    others = _Rarity(entry for entry in entries if entry.kind not in _SPOKEN)
    later: dict[bool, set[int]] = {True: set(), False: set()}
    is_reported, requests, proposal = False, 0, _proposal(entries, request)
    for number in reversed(range(len(entries))):
        entry = entries[number]
        is_spoken = entry.kind in _SPOKEN
        requests += entry.kind == "person"
        age, factor = 1 - number / len(entries), _relevance(entry, request, requests)
        if request and entry is proposal:
            factor = 4 if len(request.text) <= _SHORT_REQUEST else 2
        if entry.kind == "person" or entry.people:
            is_reported = False
        elif entry.kind == "reply":
            is_reported = is_reported or entry.cost > _REPORT
        elif is_reported and not is_spoken:
            factor *= 0.6  # the reply to this request says what came of its steps
        if summary and entry.place < summary.place and not is_spoken:
            factor *= 0.7
        for at, piece in enumerate(entry.pieces):
            if not piece.text or entry.kind == "summary":
                yield from [((number, at), piece.weight)] * bool(piece.text)
                continue
            seen = later[is_spoken]
            novelty = len(piece.phrases - seen) / max(len(piece.phrases), 1)
            seen |= piece.phrases
            rarity = spoken.of(piece) ** 2 if is_spoken else 0.3 + 0.7 * others.of(piece)
            youth = 1 - age * (0.1 if piece.binds else 0.55)
            worth = piece.weight * factor * youth * rarity * (0.3 + 0.7 * novelty)
            yield (number, at), worth * (1 if entry.kind == "call" else _substance(piece))


def _substance(piece: Piece) -> float:
    """A statement with figures and names tells more than a question or an exclamation."""
    is_statement = not piece.text.rstrip().endswith(("?", "!", "？", "！"))
    return (0.8 + 0.15 * min(piece.particulars, 4)) * (1 if is_statement else 0.7)


def _relevance(entry: Entry, request: Message | None, requests_since: int) -> float:
    """To the person's newest request, which may be no more than "go ahead"."""
    if entry.kind == "person":
        return 4 if requests_since <= _RECENT_REQUESTS else 1
    return 1.5 if request and entry.place > request.index else 1


def _proposal(entries: Sequence[Entry], request: Message | None) -> Entry | None:
    """The reply that the newest request answers."""
    before = (entry for entry in reversed(entries) if request and entry.place < request.index)
    last = next(before, None)
    is_adjacent = request and last and last.place >= request.index - 1
    return last if is_adjacent and last and last.kind == "reply" else None


class _Rarity:
    """Sentences that differ only in their numbers count as the same."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        pieces = [piece for entry in entries for piece in entry.pieces]
        counts = Counter(chain.from_iterable(set(piece.terms) for piece in pieces))
        scale = math.log(len(pieces) + 2)
        self._of_term = {
            term: 0.5 if term.isdigit() else 1 - math.log(count) / scale
            for term, count in counts.items()
        }

    def of(self, piece: Piece) -> float:
        """From 0 to 1, by its four rarest terms."""
        rarest = sorted(map(self._of_term.__getitem__, set(piece.terms)))[-4:]
        return (sum(rarest) + 0.4) / 4.4
