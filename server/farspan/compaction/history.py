"""A request's messages: where its turns lie, and the hash chain that names its prefixes."""

import hashlib
from bisect import bisect_left
from collections.abc import Iterator, Sequence

import msgspec

from farspan.compaction.messages import Message, Voice, Wire
from farspan.compaction.voices import voices
from farspan.errors import RequestError

Turn = list[Message]
"""What is folded as one: a message, or an assistant's calls with all their results."""


class History:
    def __init__(self, wires: Sequence[Wire], pins: Sequence[str] = ()) -> None:
        self.messages = [
            Message(wire, text, voice, index)
            for index, (wire, (voice, text)) in enumerate(zip(wires, voices(wires), strict=True))
        ]
        self.pinned = sorted({self._find(pin, number) for number, pin in enumerate(pins)})
        for index in self.pinned:
            self.messages[index].pinned = True

        start = next((m.index for m in self.messages if m.voice is not Voice.SYSTEM), len(wires))
        self.head = self.messages[:start]
        """The leading system and developer messages."""
        self._people = [m.index for m in self.messages if m.voice is Voice.PERSON]

    def _find(self, pin: str, number: int) -> int:
        for message in self.messages:
            if pin in message.text:
                return message.index
        raise RequestError(f"no message contains the text of pin[{number}]")

    @property
    def first_person(self) -> int | None:
        return self._people[0] if self._people else None

    def protected(self, end: int) -> list[Message]:
        """The pins and the person's newest message among `messages[len(head):end]`."""
        indexes = {index for index in self.pinned if len(self.head) <= index < end}
        if before := bisect_left(self._people, end):
            indexes.add(self._people[before - 1])
        return [self.messages[index] for index in sorted(indexes)]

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
        chain = hashlib.sha256(seed)
        digests = {}
        for end, m in enumerate(self.messages, 1):
            names = m.role, m.wire.get("name"), m.wire.get("tool_call_id")
            shown = names, m.text, m.reasoning, m.calls, m.media, m.pinned
            chain.update(msgspec.json.encode(shown))
            if self._is_stop(end):
                digests[end] = chain.digest()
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
