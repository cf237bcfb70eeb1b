"""The fold stage: turns leave the prompt, and the memory stands in for them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from farspan.compaction.budget import Shares
from farspan.compaction.checkpoints import Checkpoint
from farspan.compaction.history import History, Turn
from farspan.compaction.memory import blocks
from farspan.compaction.memory.journal import Journal
from farspan.compaction.memory.record import Coverage, Entry
from farspan.compaction.memory.selection import Selection
from farspan.compaction.messages import Message, Voice
from farspan.compaction.token_counts import TokenCounts


@dataclass(frozen=True)
class Folder:
    history: History
    counts: TokenCounts
    remembers: bool
    """If not, the memory only marks where turns have gone."""

    def without(self, draft: Checkpoint, gone: Sequence[Turn]) -> Checkpoint:
        """Move these turns to the memory. Its blocks are out of date until `shown` is called."""
        if draft.alternates:
            gone = self._sparing_replies(draft, gone)
        history = self.history
        journal = Journal(history.messages, draft.end, history.task_end, self.counts.text)
        entries: list[Entry] = []
        for turn in gone:
            if self.remembers:
                entries += journal.entries([history.messages[m.index] for m in turn])
            else:
                people = sum(message.voice is Voice.PERSON for message in turn)
                entries.append(Entry("gap", turn[0].index, people=people))
        indexes = {message.index for turn in gone for message in turn}
        messages = tuple(message for message in draft.messages if message.index not in indexes)
        return replace(draft, messages=messages, memory=draft.memory.adding(entries))

    def shown(self, draft: Checkpoint, shares: Shares) -> Checkpoint:
        """Write as much of the memory as the shares allow, and forget what no prompt will show."""
        newest = self.history.newest_person(draft.end)
        request = None if newest is None else self.history.messages[newest]
        selection = Selection(draft.memory, request, [message.index for message in draft.messages])
        shown = selection.within(shares.standing, shares.memory)
        texts = blocks.write(shown, _places(draft))
        coverage = Coverage(
            sum(map(self.counts.text, texts.values())),
            shown.orders_left_out,
            shown.people_left_out,
            shown.standing_left_out,
        )
        kept = selection.within(2 * shares.memory_budget, shares.memory_budget * 3 // 2)
        return replace(draft, memory=kept, blocks=texts, coverage=coverage)

    def _sparing_replies(self, draft: Checkpoint, gone: Sequence[Turn]) -> list[Turn]:
        """Such a template wants a reply between a result that stays and the next user message."""
        leaving = {message.index for turn in gone for message in turn}
        results = (m for m in draft.messages if m.role == "tool" and m.index not in leaving)
        asked = (self.history.people(result.index, draft.end)[:1] for result in results)
        replies = {index - 1 for indexes in asked for index in indexes}
        return [turn for turn in gone if len(turn) > 1 or turn[0].index not in replies]


def _places(draft: Checkpoint) -> list[int]:
    """The indexes of the messages that a block may lead, and the end if the last one has gone."""

    def is_barred(before: Message, message: Message) -> bool:
        is_within_reply = before.role == "tool" and message.role == "assistant"
        return message.role == "tool" or (draft.alternates and is_within_reply)

    barred = {
        message.index
        for pair in pairwise(draft.messages)
        if is_barred(*pair)
        for message in pair[1:]
    }
    places = [message.index for message in draft.messages if message.index not in barred]
    is_cut = not draft.messages or draft.messages[-1].index < draft.end - 1
    return [*places, draft.end] if is_cut else places
