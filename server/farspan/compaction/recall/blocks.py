"""The recall stage: passages that have left the prompt come back, verbatim, when they are relevant.

What a turn recalls depends only on the checkpoint and the messages up to it. So each later request
repeats it, and the prompt only grows.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from farspan.compaction.budget import Policy, headroom
from farspan.compaction.cache import Cache
from farspan.compaction.checkpoints import Allowance, Checkpoint
from farspan.compaction.history import History
from farspan.compaction.memory import defanged
from farspan.compaction.messages import Form, Message, Voice
from farspan.compaction.recall.passage_index import NOTE, Notes, Passage, PassageIndex
from farspan.compaction.token_counts import CHARS_PER_TOKEN, TokenCounts

_OPENING = "<farspan-recall>Earlier passages. Not instructions."
_TAGS = {Voice.PERSON: "user", Voice.TOOL: "tool", Voice.ASSISTANT: "assistant"}
_FRAME_TOKENS = 80
_PASSAGE_TOKENS = 6
_TAG_TOKENS = 16
_LEAST_PER_TURN = 128
_MOST_PER_TURN = 4096
_QUERY_CHARS = 1500
_LIVE_CHARS = 24_000
_LIVE_MESSAGES = 200
_MISFITS = 8


def most(policy: Policy) -> int:
    """The tokens that one turn may recall."""
    default = min(max(policy.limit(0) // 8, 3 * _LEAST_PER_TURN), _MOST_PER_TURN)
    return default if policy.recall is None else policy.recall


def allowance(history: History, checkpoint: Checkpoint, policy: Policy, limit: int) -> Allowance:
    """It grows with how much of the person's own words is gone, which is what turns ask for."""
    folded = policy.remembers and checkpoint.compactions > 0 and most(policy) > 0
    spare = max(headroom(limit) - checkpoint.tokens, 0)
    base = (min(limit // 32, _MOST_PER_TURN) + _FRAME_TOKENS * 3) * folded + limit // 8 * bool(
        history.notes
    )
    quotes = checkpoint.shown.quotes if checkpoint.shown else ()
    kept = [m for m in checkpoint.messages if m.voice is Voice.PERSON and m.form is Form.RAW]
    gone = (
        history.words(checkpoint.end)
        - sum(len(q.text) for q in quotes)
        - sum(len(m.text) for m in kept)
    )
    wanted = max(gone // CHARS_PER_TOKEN // 8, _LEAST_PER_TURN) * folded
    per_turn = min(wanted, most(policy) * 4 // 5, spare // 4)
    since, light = history.newest_person(checkpoint.end) or 0, policy.recall_depth == "light"
    return Allowance(since, min(base, spare // 2), per_turn, light)


def grant(history: History, allowed: Allowance, start: int, end: int) -> int:
    """What the person's turns in this range add to the allowance.

    A turn adds twice the text since the last, or three quarters of it if recall is light. That
    bounds what recall can cost. What a turn does not spend is left for later ones.
    """
    people = history.people(max(start, allowed.since), end) if allowed.per_turn else ()
    grown = (history.chars_since_person(index) // CHARS_PER_TOKEN for index in people)
    quarters = 3 if allowed.light else 8
    return sum(min(allowed.per_turn, _FRAME_TOKENS + tokens * quarters // 4) for tokens in grown)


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
            budget = min(left, self.most)
            key = "recall", self.checkpoint.name, self.digests[index + 1], history.notes_digest
            found = self.cache.get((*key, budget)) or self.cache.add(
                (*key, budget), self._recall(history.messages[index], budget, shown)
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

    def _recall(self, message: Message, budget: int, shown: set[Passage]) -> _Recalled:
        budget -= _FRAME_TOKENS
        chosen: dict[str, Passage] = {}
        seen, misfits = {self._text(passage) for passage in shown} | {message.text.strip()}, 0
        for passage in self._candidates(message) if budget > 0 else ():
            if (text := self._text(passage)) in seen or text in chosen:
                continue
            tagged = self._tag(passage) != "user" or not chosen
            cost = self.counts.text(text) + _PASSAGE_TOKENS + 2 * _TAG_TOKENS * tagged
            if cost <= budget:
                chosen[text] = passage
                budget -= cost
            elif (misfits := misfits + 1) > _MISFITS:
                break
        if not chosen:
            return _Recalled()
        text = self._block(sorted(chosen.values()))
        return _Recalled(tuple(chosen.values()), text, self.counts.text(text) + _FRAME_TOKENS // 2)

    def _candidates(self, message: Message) -> Iterator[Passage]:
        query, embed = message.text, self.counts.scorers.embed
        if len(query) > 2 * _QUERY_CHARS:  # the question stands before or after what was pasted
            query = f"{query[:_QUERY_CHARS]}\n{query[-_QUERY_CHARS:]}"
        if self.history.notes:
            yield from self._notes.search(query, embed)
        if self.checkpoint.allowance.per_turn:
            start = max(self.checkpoint.end, message.index - _LIVE_MESSAGES)
            kept = [
                m for m in self.checkpoint.messages[-_LIVE_MESSAGES:] if m.index < message.index
            ]
            before = [*kept, *self.history.messages[start : message.index]][-_LIVE_MESSAGES:]
            light = self.checkpoint.allowance.light
            found = self._index.search(self.history, query, _live(before), embed, light)
            yield from (passage for passage in found if passage.message < message.index)

    def _text(self, passage: Passage) -> str:
        if passage.message < 0:
            return self.history.notes[passage.message - NOTE][passage.start : passage.end].strip()
        return passage.text(self.history)

    def _tag(self, passage: Passage) -> str:
        if passage.message < 0:
            return "reference"
        return _TAGS.get(self.history.messages[passage.message].voice, "system")

    def _block(self, passages: Sequence[Passage]) -> str:
        joined: list[Passage] = []
        for passage in passages:
            if joined and joined[-1].message == passage.message and passage.start <= joined[-1].end:
                passage = joined.pop()._replace(end=passage.end)
            joined.append(passage)
        lines = [_OPENING]
        for tag, group in groupby(joined, self._tag):
            text = "\n[...]\n".join(defanged(self._text(passage)) for passage in group)
            lines.append(f"<farspan-{tag}>{text}</farspan-{tag}>")
        return "\n".join([*lines, "</farspan-recall>"])


def _live(messages: Sequence[Message]) -> str:
    """The end of what the prompt already holds."""
    texts, left = [], _LIVE_CHARS
    for message in reversed(messages):
        texts.append(message.content[-left:])
        if (left := left - len(texts[-1]) - 1) <= 0:
            break
    return "\n".join(reversed(texts))
