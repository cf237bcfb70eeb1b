"""Turns the messages that leave the prompt into entries of the memory. It needs no model."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from msgspec.structs import replace

from farspan.compaction import clients
from farspan.compaction.actions import Action, called, written
from farspan.compaction.history import Turn
from farspan.compaction.memory import blocks, speech
from farspan.compaction.memory.calls import call_pieces
from farspan.compaction.memory.record import MAYBE, OPEN, Entry, Kind
from farspan.compaction.messages import Message, Voice, as_text

_ACKNOWLEDGEMENT, _SHORT_REPLY, _SHORT_ANSWER = 60, 250, 100
"""In characters."""


@dataclass(frozen=True)
class Journal:
    messages: Sequence[Message]
    """The history. A message is read in the light of those that follow it, up to `end`."""
    end: int
    task_end: int
    """The person's messages before this index are the task."""
    tokens: Callable[[str], int]

    def entries(self, turn: Turn) -> list[Entry]:
        """At least one, if only to mark that the turn has gone."""
        entries = [entry for entry in self._of_turn(turn) if entry.pieces]
        is_marked = any(entry.kind != "thought" for entry in entries)
        return entries if is_marked else [*entries, Entry("gap", turn[0].index)]

    def _of_turn(self, turn: Turn) -> Iterator[Entry]:
        results = [m for m in turn if m.voice is Voice.TOOL]
        for message in turn:
            if message.voice is Voice.ASSISTANT:
                entries = self._of_assistant(message, results)
            elif message.voice is Voice.PERSON:
                entries = self._of_person(message)
            elif message.voice is Voice.SYSTEM:
                entries = iter([self._spoken("system", message, message.text)])
            elif any(message is result for result in results):  # no call has claimed it
                entries = self._of_harness(message)
            else:
                continue
            yield from (_weighted(entry, message.weight) for entry in entries if message.weight)

    def _of_person(self, message: Message) -> Iterator[Entry]:
        text = message.text
        if blocks.is_block(text):
            for kind, said in blocks.reread(text):
                entry = self._spoken(kind, message, said)
                is_standing = kind in ("instructions", "skill")
                yield replace(entry, standing=_name(kind, said)) if is_standing else entry
            return
        before = self.messages[message.index - 1]
        action = written(before.text)[1] if before.voice is Voice.ASSISTANT else None
        text = clients.words_in_result(action.tool if action else "", text) or text
        opens, own = message.index < self.task_end, []
        for part, said in clients.parts(text):
            if part == "person":
                own.append(said)
            elif part != "boilerplate" or opens:
                yield self._standing(part, message, said)
        own += [f"[{part.get('type', 'media').removesuffix('_url')}]" for part in message.media]
        if own:
            entry = self._spoken("person", message, "\n\n".join(own), self._left_open(message))
            yield replace(entry, standing=_name("task", text)) if opens else entry

    def _left_open(self, message: Message) -> int:
        """A statement that the assistant only acknowledged is for later, in any language."""
        reply = self._next(message)
        if not reply or reply.calls or message.text.rstrip().endswith(("?", "？", "؟")):
            return 0
        if (size := len(reply.answer.strip())) == 0 or written(reply.answer)[1]:
            return 0
        return OPEN if size <= _ACKNOWLEDGEMENT else MAYBE if size <= _SHORT_REPLY else 0

    def _of_harness(self, message: Message) -> Iterator[Entry]:
        parts = list(clients.parts(message.text)) if message.role == "user" else []
        if all(
            part != "person" for part, _ in parts
        ):  # else it is output, which may quote anything
            yield from (self._standing(p, message, text) for p, text in parts if p != "boilerplate")
        pieces = call_pieces(Action("notice", {}), message.text, "", self.tokens)
        yield _weighted(Entry("call", message.index, tuple(pieces)), 0.3)

    def _of_assistant(self, message: Message, results: list[Message]) -> Iterator[Entry]:
        text, actions = message.answer, list(map(called, message.calls))
        if not actions and results:
            text, action = written(text)
            actions = [action] if action else []
        if thought := message.reasoning or message.text.removesuffix(message.answer):
            yield self._said("thought", message, thought)
        if text.strip():
            yield self._said("said" if actions else "reply", message, text)
        ids = [call.get("id") for call in message.calls] or [None]
        for done, (action, call_id) in enumerate(zip(actions, ids, strict=False)):
            own = (result for result in results if result.wire.get("tool_call_id") == call_id)
            if result := next(own, results[0] if len(results) >= len(actions) - done else None):
                results[:] = [other for other in results if other is not result]
            yield from self._of_call(message, action, result)

    def _of_call(self, message: Message, action: Action, result: Message | None) -> Iterator[Entry]:
        text = None if result is None else result.text if result.weight else "(left out)"
        part = clients.carried_by(*action)
        words = clients.words_in_result(action.tool, text or "")
        if part in ("todo", "plan") and (plan := _plan(action)):
            yield self._standing(part, message, plan)
            action = Action(action.tool, {})
        loaded = (
            part == "skill" and result and result.weight and len(result.text) > _ACKNOWLEDGEMENT
        )
        following = result and self._next(result)
        shown = "(the user answered)" if words else "(loaded, and kept above)" if loaded else text
        pieces = call_pieces(action, shown, following.content if following else "", self.tokens)
        call = Entry("call", message.index, tuple(pieces))
        yield _weighted(call, 3 if words else 0.2 if part == "todo" else 1)
        if result and loaded:
            skill = self._standing("skill", message, result.text)
            yield replace(skill, standing=_name("skill", as_text(action.arguments)))
        if result and words:
            yield self._spoken("person", message, words, OPEN)

    def _standing(self, part: clients.Part, message: Message, text: str) -> Entry:
        plans = part in ("todo", "plan")
        kind: Kind = "plan" if plans else "skill" if part == "skill" else "instructions"
        entry = self._spoken(kind, message, text.strip())
        return replace(entry, standing=part if plans else _name(kind, text))

    def _spoken(self, kind: Kind, message: Message, text: str, binds: int = 0) -> Entry:
        return Entry(kind, message.index, tuple(speech.verbatim(kind, text, binds, self.tokens)))

    def _said(self, kind: Kind, message: Message, text: str) -> Entry:
        entry = Entry(kind, message.index, tuple(speech.said(kind, text, self.tokens)))
        answer = self._next(message, Voice.PERSON)
        # "Yes, the second" means nothing without what it answers.
        return _weighted(entry, 1.4 if answer and len(answer.text) <= _SHORT_ANSWER else 1)

    def _next(self, message: Message, voice: Voice = Voice.ASSISTANT) -> Message | None:
        """The next message that is not a system's or a tool's, if it has this voice."""
        later = (self.messages[index] for index in range(message.index + 1, self.end))
        spoken = (m for m in islice(later, 32) if m.voice in (Voice.ASSISTANT, Voice.PERSON))
        found = next(spoken, None)
        return found if found and found.voice is voice else None


def _plan(action: Action) -> str:
    """A line for each item. Clients repeat an item's text under other keys, which are dropped."""
    rows = []
    for name, value in action.arguments.items():
        for item in value if isinstance(value, list) else [value] * (name != "command"):
            if isinstance(item, dict):
                fields = (v for key, v in item.items() if key not in ("status", "activeForm"))
                item = f"- [{item.get('status', '')}] {'; '.join(map(as_text, fields))}"
            rows.append(as_text(item))
    return "\n".join(rows)


def _weighted(entry: Entry, factor: float) -> Entry:
    if factor == 1:
        return entry
    return replace(entry, pieces=tuple(replace(p, weight=p.weight * factor) for p in entry.pieces))


def _name(kind: str, text: str) -> str:
    return f"{kind} {hashlib.sha256(text.encode()).hexdigest()[:12]}"
