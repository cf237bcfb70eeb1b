"""A request's messages: where its turns lie, and the hash chain that names its prefixes."""

import hashlib
import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, chain, islice, takewhile

import msgspec

from farspan.compaction.handover import PLACE, Handover
from farspan.compaction.messages import Message, Voice, Wire, text_of
from farspan.compaction.voices import voices
from farspan.errors import RequestError

_SYSTEM_ROLES = "system", "developer"

Turn = list[Message]
"""What is folded as one: a message, or an assistant's calls with all their results."""


@dataclass(frozen=True)
class Marks:
    """What the client says of its messages. Each is named by a piece of its text."""

    pin: Sequence[str] = ()
    optional: Sequence[str] = ()
    importance: Mapping[str, float] = field(default_factory=dict)
    notes: Sequence[str] = ()


class History:
    """With a handover, its messages are the head, what that covers, its turns, and newer ones."""

    def __init__(
        self, wires: Sequence[Wire], marks: Marks | None = None, resumed: Handover | None = None
    ) -> None:
        self.resumed, marks = resumed, marks or Marks()
        self.notes = marks.notes
        self.notes_digest = hashlib.sha256(msgspec.json.encode(self.notes)).digest()
        carried, first = resumed.turns if resumed else (), 0
        if resumed:
            first = next((i for i, wire in enumerate(wires) if PLACE in text_of(wire)), 0)
            before = sorted(wires[:first], key=lambda wire: wire["role"] not in _SYSTEM_ROLES)
            wires = [*before, *(turn.wire for turn in carried), *wires[first + 1 :]]
        self.messages = [
            Message(wire, text, voice, index)
            for index, (wire, (voice, text)) in enumerate(zip(wires, voices(wires), strict=True))
        ]
        for message, turn in zip(self.messages[first:], carried, strict=False):
            message.voice, message.form = turn.voice, turn.form

        leading = self.messages[:first] if resumed else self.messages
        self.head = list(takewhile(lambda message: message.voice is Voice.SYSTEM, leading))
        """The leading system and developer messages."""
        self.start = first + len(carried) if resumed else len(self.head)
        """Where the messages begin that no compaction has seen."""
        self._shown_from = max(first, len(self.head))
        self._people = [m.index for m in self.messages if m.voice is Voice.PERSON]
        self._mark(marks)

    def _mark(self, marks: Marks) -> None:
        for number, (text, weight) in enumerate(marks.importance.items()):
            for message in self._find(text, f"importance[{number}]"):
                message.weight = weight
        for number, text in enumerate(marks.optional):
            for message in self._find(text, f"optional[{number}]"):
                message.weight = 0
        found = (self._find(text, f"pin[{number}]") for number, text in enumerate(marks.pin))
        self.pinned = sorted({message.index for messages in found for message in messages})
        for index in self.pinned:
            self.messages[index].pinned = True

    def _find(self, text: str, where: str) -> list[Message]:
        """The first message with this text. A handover may have folded it."""
        for message in chain(self.head, islice(self.messages, self._shown_from, None)):
            if text in message.text:
                return [message]
        if self.resumed:
            return []
        raise RequestError(f"no message contains the text of {where}")

    @cached_property
    def task_end(self) -> int:
        """The task is what the person wrote before this index, where the assistant first spoke."""
        shown = islice(self.messages, self._shown_from, None)
        first = next((m.index for m in shown if m.voice is Voice.ASSISTANT), len(self.messages))
        folded = self.resumed.memory.entries[:1] if self.resumed else ()
        return min([first, *(math.ceil(entry.place + self.start) for entry in folded)])

    @property
    def has_news(self) -> bool:
        """Whether the assistant has spoken since the start, or since the handover."""
        return any(m.voice is Voice.ASSISTANT for m in islice(self.messages, self.start, None))

    def people(self, start: int, end: int) -> list[int]:
        """The indexes of the person's messages in this range."""
        return self._people[bisect_left(self._people, start) : bisect_left(self._people, end)]

    def newest_person(self, end: int) -> int | None:
        before = bisect_left(self._people, end)
        return self._people[before - 1] if before else None

    def words(self, end: int) -> int:
        """Characters that the person has written before `end`."""
        return self._chars[0][end]

    def chars_since_person(self, index: int) -> int:
        """Characters from the person's previous message to this one."""
        return self._chars[1][index] - self._chars[1][self.newest_person(index) or 0]

    @cached_property
    def _chars(self) -> tuple[list[int], list[int]]:
        spoken = (len(m.text) * (m.voice is Voice.PERSON) for m in self.messages)
        every = (len(message.text) for message in self.messages)
        return list(accumulate(spoken, initial=0)), list(accumulate(every, initial=0))

    def protected(self, end: int) -> list[Message]:
        """The pins and the person's newest message among `messages[len(head):end]`."""
        indexes = {*self.pinned, self.newest_person(end)}
        shown = (i for i in indexes if i is not None and self._shown_from <= i < end)
        return [self.messages[index] for index in sorted(shown)]

    def stops(self, start: int) -> Iterator[int]:
        """Each length past `start` at which a client could have sent this history."""
        for end in range(start + 1, len(self.messages) + 1):
            if self._is_stop(end):
                yield end

    def _is_stop(self, end: int) -> bool:
        if end == len(self.messages):
            return True
        return self.messages[end - 1].role != "assistant" and self.messages[end].role != "tool"

    def digests(self, seed: bytes) -> dict[int, bytes]:
        """For each stop, a name for the seed and all the messages before it.

        Fields that no template shows, such as a `cache_control` mark that moves from turn to
        turn, stay out of it.
        """
        so_far = hashlib.sha256(seed + b"notes" * bool(self.notes))
        so_far.update(self.resumed.dumps() if self.resumed else b"")
        digests = {}
        for end, m in enumerate(self.messages, 1):
            names = m.role, m.wire.get("name"), m.wire.get("tool_call_id")
            shown = names, m.text, m.reasoning, m.calls, m.media, m.pinned, m.weight
            so_far.update(msgspec.json.encode(shown))
            if end == self.start or self._is_stop(end):
                digests[end] = so_far.digest()
        return digests


def turns(messages: Sequence[Message]) -> list[Turn]:
    """Group messages so that results stay with their calls. Ids repeat, so position decides."""
    groups: list[Turn] = []
    caller: int | None = None  # the turn of the latest assistant message, if that made calls
    for message in messages:
        follows = groups[-1][-1] if groups and groups[-1][-1].index == message.index - 1 else None
        if message.role == "tool" and caller is not None:
            for between in groups[caller + 1 :]:
                groups[caller] += between
            del groups[caller + 1 :]
            groups[caller].append(message)
        elif follows and (
            (message.voice is Voice.TOOL and follows.voice in (Voice.ASSISTANT, Voice.TOOL))
            or (message.voice is Voice.ASSISTANT and follows.calls)
        ):
            groups[-1].append(message)
        else:
            groups.append([message])
            if message.voice is Voice.ASSISTANT:
                caller = None
        if message.calls:
            caller = len(groups) - 1
    return groups
