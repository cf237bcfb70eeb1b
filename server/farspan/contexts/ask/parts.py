"""Map-reduce over files that do not fit: the model takes notes on each part separately."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.pool import ThreadPool

from farspan.compaction.recall import search
from farspan.contexts.ask.answers import Listener
from farspan.contexts.ask.client import Message, Reply
from farspan.contexts.ask.prompts import Layout, Turns
from farspan.contexts.documents import Document, Excerpt, Shown, Source, counted
from farspan.contexts.pack.packing import Pack, quoted
from farspan.errors import FarspanError

_CONCURRENT = 8
_MOST_PART_TOKENS, _MOST_NOTE_TOKENS = 32768, 2048
"""Models miss less in a short context, and its prefill costs less for each token."""
_MARGIN = 0.95
_FOR_A_PART = (
    "\nThis is only a part of the material. Write down briefly what it says that helps to answer "
    "the question, with names and numbers. If nothing here helps, write only NOTHING."
)
_FROM_NOTES = "These are the notes from reading all of the material, part by part.\n\n"
_NO_NOTES = "All of the material was read, and no part of it bears on the question.\n"
_REASONING = re.compile(r"\A.*</think>", re.DOTALL)


@dataclass(frozen=True)
class Reader:
    pack: Pack
    layout: Layout
    send: Callable[[list[Message], int], Reply]
    listener: Listener
    answer_tokens: int

    def notes(self, turns: Turns, bytes_per_token: float) -> Shown:
        """Notes that do not fit in one prompt are themselves read in parts, until they do."""
        asked = [*turns[:-1], turns[-1] + _FOR_A_PART]
        budget = min(self.layout.room(asked), _MOST_PART_TOKENS)
        parts = self._split(budget, bytes_per_token)
        self.listener.notice(f"Reading all of it, in {counted(len(parts), 'part')}.")
        while True:
            notes = _grouped(
                self._take_notes(parts, asked, budget), budget, self.layout.client.count
            )
            if len(notes) <= 1:
                return (
                    Shown(_FROM_NOTES + notes[0].text, notes[0].sources)
                    if notes
                    else Shown(_NO_NOTES, [])
                )
            if len(notes) >= len(parts):
                raise FarspanError(f"notes do not fit in {budget:,} tokens: raise --context-tokens")
            parts = notes

    def _split(self, budget: int, bytes_per_token: float) -> list[Shown]:
        size = int(budget * bytes_per_token * _MARGIN)
        excerpts = (x for document in self.pack.documents for x in self._cut(document, size))
        blocks = [Shown(self.pack.block(excerpt), [excerpt.source]) for excerpt in excerpts]
        parts = _grouped(blocks, size, lambda text: len(text.encode()))
        # Text varies in density, and the densest part decides for all.
        if (most := max(self.layout.client.count(part.text) for part in parts)) <= budget:
            return parts
        return self._split(budget, bytes_per_token * budget / most)

    def _cut(self, document: Document, size: int) -> Iterator[Excerpt]:
        frame = Excerpt(Source(document.path, "passage", "lines 100000-100000"), "")
        room, length = size - len(self.pack.block(frame).encode()), len(document.text.encode())
        if length <= room:
            return iter([document.whole()])
        if (chars := room * len(document.text) // max(length, 1)) < 32:
            raise FarspanError(f"a part has no room for {document.path}: raise --context-tokens")
        return document.excerpts(search.passages(document.text, chars))

    def _take_notes(self, parts: Sequence[Shown], turns: Turns, budget: int) -> list[Shown]:
        """Take notes on each part. Any failure is raised, or the answer would seem to cover it."""
        most = min(budget // 4, _MOST_NOTE_TOKENS, self.answer_tokens)
        notes, cut, tag = [], 0, self.pack.tag
        with ThreadPool(_CONCURRENT) as threads:  # unlike an executor, it does not hold up Ctrl-C
            replies = threads.imap(
                lambda x: self.send(self.layout.messages(x.text, turns), most), parts
            )
            for number, part in enumerate(parts, 1):
                self.listener.progress(f"Reading part {number:,} of {len(parts):,}")
                reply = next(replies)
                cut += reply.cut_short
                # A server with no reasoning parser leaves the model's reasoning in its reply.
                note = _REASONING.sub("", reply.text).replace(tag, "file").strip()
                if note.strip("*.\"' ").upper() not in ("", "NOTHING"):
                    ends = dict.fromkeys(map(str, (part.sources[0], part.sources[-1])))
                    block = f"<{tag} notes_on={quoted(' to '.join(ends))}>\n{note}\n</{tag}>\n"
                    notes.append(Shown(block, part.sources))
        if cut:
            self.listener.notice(
                f"The notes on {counted(cut, 'part')} were cut at {most:,} tokens."
            )
        return notes


def _grouped(blocks: Sequence[Shown], most: int, size: Callable[[str], int]) -> list[Shown]:
    """Join adjacent blocks into groups of size at most `most`."""
    groups: list[list[Shown]] = []
    used = 0
    for block in blocks:
        own = size(block.text)
        if not groups or used + own > most:
            groups.append([])
            used = 0
        groups[-1].append(block)
        used += own
    return [
        Shown("".join(x.text for x in group), [source for x in group for source in x.sources])
        for group in groups
    ]
