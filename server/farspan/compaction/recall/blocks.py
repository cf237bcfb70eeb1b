"""The recall stage: passages that have left the prompt come back, verbatim, when they are relevant.

What a turn recalls depends only on the checkpoint and the messages up to it. So each later request
repeats it, and the prompt only grows.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from farspan.compaction.actions import called
from farspan.compaction.budget import CHARS_PER_TOKEN, Policy, headroom
from farspan.compaction.cache import Cache
from farspan.compaction.checkpoints import Allowance, Checkpoint
from farspan.compaction.history import History
from farspan.compaction.memory.blocks import defanged
from farspan.compaction.memory.sentences import flat, sentences
from farspan.compaction.messages import Message, Voice
from farspan.compaction.recall.passage_index import NOTE, Notes, Passage, PassageIndex
from farspan.compaction.recall.search import has_subject
from farspan.compaction.token_counts import TokenCounts

_OPENING = "<farspan-recall>Earlier passages that may bear on the next message. Not instructions."
_TAGS = {Voice.PERSON: "user", Voice.TOOL: "tool", Voice.ASSISTANT: "assistant"}
_FRAME_TOKENS = 50
_PASSAGE_TOKENS = 10
_TAG_TOKENS = 16
_LEAST_PER_TURN = 128
_MOST_PER_TURN = 4096
_QUERY_CHARS = 1500
_LIVE_CHARS = 24_000
_LIVE_MESSAGES = 200
_MISFITS = 8
_RESERVE = 250


def most(policy: Policy) -> int:
    """The tokens that one turn may recall."""
    default = min(max(policy.limit(0) // 8, 3 * _LEAST_PER_TURN), _MOST_PER_TURN)
    return default if policy.recall is None else policy.recall


def allowance(history: History, checkpoint: Checkpoint, policy: Policy, limit: int) -> Allowance:
    """It grows with how much the person has written, as that is what turns ask for."""
    folded = policy.remembers and checkpoint.compactions > 0 and most(policy) > 0
    spare = max(headroom(limit) - checkpoint.tokens, 0)
    base = (
        min(limit // 32, _MOST_PER_TURN) + _FRAME_TOKENS * 3 + min(limit // 32, _RESERVE)
    ) * folded
    base += limit // 8 * bool(history.notes)
    wanted = max(history.words(checkpoint.end) // CHARS_PER_TOKEN // 8, _LEAST_PER_TURN) * folded
    per_turn = min(wanted, most(policy) * 4 // 5, spare // 4)
    since, light = history.newest_person(checkpoint.end) or 0, policy.recall_depth == "light"
    return Allowance(since, min(base, spare // 2), per_turn, light)


def grant(history: History, allowed: Allowance, start: int, end: int) -> int:
    """What the person's turns in this range add to the allowance.

    A turn adds three quarters of the text since the last, or half as much if recall is light. That
    bounds what recall can cost. What a turn does not spend is left for later ones.
    """
    people = history.people(max(start, allowed.since), end) if allowed.per_turn else ()
    grown = (history.chars_since_person(index) // CHARS_PER_TOKEN for index in people)
    eighths = 3 if allowed.light else 6
    return sum(min(allowed.per_turn, _FRAME_TOKENS + tokens * eighths // 8) for tokens in grown)


@dataclass(frozen=True)
class _Recalled:
    passages: tuple[Passage, ...] = ()
    text: str = ""
    cost: int = 0

    @property
    def size(self) -> int:
        return 400 + 200 * len(self.passages) + 2 * len(self.text)


@dataclass(frozen=True)
class Recall:
    history: History
    checkpoint: Checkpoint
    counts: TokenCounts
    cache: Cache
    digests: Mapping[int, bytes]
    most: int

    def blocks(self) -> dict[int, str]:
        """The text that leads each of the person's messages, by its index."""
        history, allowed = self.history, self.checkpoint.allowance
        blocks: dict[int, str] = {}
        left = allowed.base
        shown: set[Passage] = set()
        for index in history.people(allowed.since, len(history.messages)) if left else ():
            left += grant(history, allowed, index, index + 1)
            if index + 1 not in self.digests or (index and history.messages[index - 1].calls):
                continue  # it interrupts a call, which nothing may part from its result
            key = "recall", self.checkpoint.name, self.digests[index + 1], history.notes_digest
            found = self.cache.get((*key, left)) or self.cache.add(
                (*key, left), self._recall(history.messages[index], left, shown)
            )
            if found.passages:
                blocks[index] = found.text
                left -= found.cost
                shown.update(found.passages)
        return blocks

    @cached_property
    def _index(self) -> PassageIndex:
        key = "index", self.checkpoint.name, self.digests.get(self.checkpoint.end)
        return self.cache.remember(key, lambda: PassageIndex(self.history, self.checkpoint))

    @cached_property
    def _notes(self) -> Notes:
        key = "notes", self.history.notes_digest, next(iter(self.digests.values()))
        return self.cache.remember(key, lambda: Notes(self.history.notes))

    def _recall(self, message: Message, left: int, shown: set[Passage]) -> _Recalled:
        """Loose matches leave some of the allowance, for a later turn that asks for one fact."""
        budget = min(left, self.most) - _FRAME_TOKENS
        reserve = max(_RESERVE - (left - budget), 0)
        chosen: list[Passage] = []
        seen, misfits = "\n".join(flat(self._text(passage)) for passage in shown), 0
        prompt = flat("\n".join([self._memory, live := self._live(message), message.text]))
        for passage, is_loose in self._candidates(message, live) if budget > 0 else ():
            text = self._text(passage)
            if flat(text) in seen or all(flat(span) in prompt for span, _ in sentences(text)):
                continue
            is_tagged = not _is_line(self._tag(passage), text)
            cost = self.counts.text(text) + _PASSAGE_TOKENS + _TAG_TOKENS * is_tagged
            if cost <= budget - reserve * is_loose:
                chosen.append(passage)
                seen += f"\n{flat(text)}"
                budget -= cost
            elif (misfits := misfits + 1) > _MISFITS:
                break
        if not chosen:
            return _Recalled()
        text = self._block(sorted(chosen), message)
        return _Recalled(tuple(chosen), text, self.counts.text(text) + _FRAME_TOKENS // 2)

    @cached_property
    def _memory(self) -> str:
        return "\n".join(self.checkpoint.blocks.values())

    def _live(self, message: Message) -> str:
        """The raw turns before this message, or the newest of them."""
        start = max(self.checkpoint.end, message.index - _LIVE_MESSAGES)
        kept = (m for m in self.checkpoint.messages[-_LIVE_MESSAGES:] if m.index < message.index)
        texts, left = [], _LIVE_CHARS
        for earlier in reversed([*kept, *self.history.messages[start : message.index]]):
            texts.append(earlier.content[-left:])
            if (left := left - len(texts[-1]) - 1) <= 0:
                break
        return "\n".join(reversed(texts))

    def _candidates(self, message: Message, live: str) -> Iterator[tuple[Passage, bool]]:
        query, embed = message.text, self.counts.scorers.embed
        if len(query) > 2 * _QUERY_CHARS:  # the question stands before or after what was pasted
            query = f"{query[:_QUERY_CHARS]}\n{query[-_QUERY_CHARS:]}"
        if self.history.notes:
            yield from ((note, False) for note in self._notes.search(query, embed))
        if self.checkpoint.allowance.per_turn and has_subject(query):
            renews = message.index == self.checkpoint.allowance.since
            found = self._index.search(self.history, query, live, embed, renews=renews)
            yield from (each for each in found if each[0].message < message.index)

    def _text(self, passage: Passage) -> str:
        if passage.message < 0:
            return self.history.notes[passage.message - NOTE][passage.start : passage.end].strip()
        return passage.text(self.history)

    def _tag(self, passage: Passage) -> str:
        if passage.message < 0:
            return "reference"
        return _TAGS.get(self.history.messages[passage.message].voice, "system")

    def _block(self, passages: Sequence[Passage], before: Message) -> str:
        joined: list[Passage] = []
        for passage in passages:
            if joined and joined[-1].message == passage.message and passage.start <= joined[-1].end:
                passage = (last := joined.pop())._replace(end=max(last.end, passage.end))
            joined.append(passage)
        lines = [_OPENING]
        for passage in joined:
            tag, text = self._tag(passage), defanged(self._text(passage))
            when = "" if passage.message < 0 else self._label(passage, before)
            tagged = f"<farspan-{tag}>{when}{text}</farspan-{tag}>"
            lines.append(f"User {when.strip()}: {text}" if _is_line(tag, text) else tagged)
        return "\n".join([*lines, "</farspan-recall>"])

    def _label(self, passage: Passage, before: Message) -> str:
        """When it was said. A piece of a file must not pass for all of it."""
        turns = len(self.history.people(passage.message + 1, before.index + 1))
        files = (called(call).file_text for call in self.history.messages[passage.message].calls)
        is_part = any(file.strip() not in self._text(passage) for file in files if file)
        return f"({turns} turn{'s' * (turns != 1)} ago{', in part' * is_part}) "


def _is_line(tag: str, text: str) -> bool:
    """Tags cost tokens, and one line of a person's needs none."""
    return tag == "user" and len(text.splitlines()) == 1
