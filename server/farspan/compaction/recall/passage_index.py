"""What a checkpoint has left out, cut into passages, and which of them bear on a query."""

import re
from collections.abc import Iterator, Sequence, Set
from itertools import islice
from pathlib import PureWindowsPath
from typing import NamedTuple

import numpy as np

from farspan.compaction.actions import called
from farspan.compaction.checkpoints import Checkpoint
from farspan.compaction.history import History
from farspan.compaction.memory.calls import is_read
from farspan.compaction.messages import Form, Message, Voice
from farspan.compaction.recall.search import (
    Embed,
    Index,
    Scores,
    fused,
    passages,
    ranked,
    similarities,
    terms,
)

NOTE = -(1 << 30)
"""A passage of the client's note n has the message index NOTE + n, and so comes first."""

_WHOLE = 1000
"""A person's message or a note of up to so many characters is one passage."""
_FILE_NAME = re.compile(r"[\w.-]+", re.ASCII)
_SHORTLIST = 16
_MOST_FACTS = 3
_COVERAGE = 0.45
_RARE_TERMS_OF_FACT = 2.5
_RARE_TERMS_OF_SUBJECT = 1.5
_FOLLOWING = 5
_BETTER = 1.2
"""How much better than the prompt an old message must match, for its subject to return."""
_FEW_TERMS = 6
_NEWS = 0.65
_RELATIVE = 0.2
_EMBEDDED = 1024
_CLOSE = 0.3
_VERY_CLOSE = 0.5


class Passage(NamedTuple):
    message: int
    start: int
    end: int

    def text(self, history: History) -> str:
        return history.messages[self.message].content[self.start : self.end].strip()


class _Query:
    """Its terms weighed by their rarity, and how much of it the prompt already answers."""

    def __init__(self, text: str, live: str, index: Index) -> None:
        self.text, self._rarity = text, index.rarity(text)
        self.rarest = max(index.rarity("_unseen_").values())
        self.whole = sum(r if r < self.rarest else r / 3 for r in self._rarity.values())
        shown = [self.terms_in(live[start:end]) for start, end in passages(live)]
        self.known = max(map(self.mass, shown), default=0)
        self.familiar: set[str] = set().union(*shown)
        found = {term for term, rarity in self._rarity.items() if rarity < self.rarest}
        self.unfamiliar = self.mass(found - self.familiar)

    def terms_in(self, text: str) -> set[str]:
        return self._rarity.keys() & terms(text)

    def mass(self, held: Set[str]) -> float:
        return sum(sorted(self._rarity[term] for term in held))

    def much(self, rare_terms: float) -> float:
        """The mass of so many rare terms or, of a short query, about half."""
        return min(self.whole * _COVERAGE, self.rarest * rare_terms)


class PassageIndex:
    """It holds spans and no text: each request brings the history again."""

    def __init__(self, history: History, checkpoint: Checkpoint) -> None:
        raw = {message.index for message in checkpoint.messages if message.form is Form.RAW}
        spans, texts, facts = [], [], []
        self._files: dict[str, Passage] = {}
        for m in history.messages[len(history.head) : checkpoint.end]:
            content, spoken = m.content, m.voice in (Voice.PERSON, Voice.SYSTEM)
            gone = m.index not in raw
            self._note_files(m, gone)
            for start, end in _cut(content) if spoken else passages(content):
                spans.append((m.index, start, end))
                texts.append(content[start:end])
                facts.append((spoken, gone * (m.weight or 1)))
        self._spans = np.array(spans, np.int64).reshape(-1, 3)
        is_spoken, self._weight = np.array(facts, np.float32).reshape(-1, 2).T
        self._spoken = is_spoken > 0
        self._index = Index(texts)
        self.size = self._index.size + 40 * len(spans) + 300 * len(self._files)

    def search(
        self, history: History, query: str, live: str, embed: Embed | None, *, renews: bool
    ) -> Iterator[tuple[Passage, bool]]:
        """The best first, each with whether its match is a loose one.

        `live` is text that the prompt has, which an answer must improve on.
        `renews` is for the first message after a compaction, which has removed what was recalled.
        """
        scores, asked = self._index.scores(query), _Query(query, live, self._index)
        facts = list(islice(self._facts(history, asked, scores), _MOST_FACTS))
        has_returned = self._has_returned(asked, 0 if renews else asked.known)
        words = self._words(history, scores) if has_returned else []
        is_follow_up = not words and asked.known > asked.much(_RARE_TERMS_OF_SUBJECT)
        if embed and not is_follow_up:
            spoken = np.flatnonzero(self._spoken & (self._weight > 0))[-_EMBEDDED:].tolist()
            pool = list(dict.fromkeys([*ranked(scores * self._weight)[:_SHORTLIST], *spoken]))
            texts = [self._passage(number).text(history) for number in pool]
            close = np.zeros_like(scores)
            close[pool] = similarities(query, texts, embed)
            facts = fused(facts, ranked(close * (close > _VERY_CLOSE)))[:_MOST_FACTS]
            words = fused(words, self._by_value(close * (close > _CLOSE) * close))
        close_ones = [*facts[:1], *words[:1], *facts[1:]]
        yield from ((passage, False) for passage in self._named_files(query, live))
        yield from ((self._passage(n), n not in close_ones) for n in (*close_ones, *words[1:]))

    def _note_files(self, message: Message, gone: bool) -> None:
        """Where each file was last written whole, unless a later call changed it."""
        for action in map(called, message.calls):
            if action.path and not is_read(action):
                self._files.pop(action.path, None)
                if gone and (body := action.file_text):
                    path_at, body_at = map(message.content.find, (action.path, body))
                    start, end = min(path_at, body_at), body_at + len(body)
                    self._files[action.path] = Passage(message.index, start, end)

    def _named_files(self, query: str, live: str) -> list[Passage]:
        """Whole, as they were written. One that the prompt has since dealt with may be stale."""
        names = {name.rstrip(".") for name in _FILE_NAME.findall(query)}
        files = self._files.items()
        return [
            at for path, at in files if PureWindowsPath(path).name in names and path not in live
        ]

    def _facts(self, history: History, query: _Query, scores: Scores) -> Iterator[int]:
        """Anyone's text comes back if it holds much of the query, and more than the prompt does.

        So does text that holds nearly all the query's rare terms that the prompt lacks.
        """
        least = query.much(_RARE_TERMS_OF_FACT)
        for number in ranked(scores * self._weight)[:_SHORTLIST]:
            held = query.terms_in(self._passage(number).text(history))
            mass, fresh = query.mass(held), query.mass(held - query.familiar)
            is_news = fresh >= query.rarest * _NEWS
            is_better = mass > (query.known if is_news else max(query.known * 2, query.whole * 0.8))
            if (mass >= least and is_better) or (is_news and fresh > query.unfamiliar * 0.8):
                least = max(least, mass * 0.9)
                yield number

    def _has_returned(self, query: _Query, known: float) -> bool:
        """Whether an old message of the person's holds much of the query, and more than `known`."""
        held = self._index.held(query.text) * (self._spoken * self._weight > 0)
        return float(held.max(initial=0)) > max(known * _BETTER, query.much(_RARE_TERMS_OF_SUBJECT))

    def _words(self, history: History, scores: Scores) -> list[int]:
        """All that the person said of the query's subject, perhaps in other words.

        The best passages lend their terms to the query, and a message scores by what followed it.
        """
        best = " ".join(self._passage(number).text(history) for number in ranked(scores)[:3])
        lent = self._index.scores(best)
        scores = scores / scores.max() + lent / lent.max()
        messages = self._spans[:, 0]
        of_message = np.zeros(int(messages.max()) + _FOLLOWING + 1, np.float32)
        np.maximum.at(of_message, messages, scores)
        later = np.max([of_message[messages + step] for step in range(2, _FOLLOWING + 1)], axis=0)
        return self._by_value(scores + of_message[messages + 1] + later / 2)

    def _by_value(self, scores: Scores) -> list[int]:
        """Of two passages that match as well, the shorter leaves room for more."""
        scores = scores * self._spoken * self._weight
        scores *= scores > scores.max(initial=0) * _RELATIVE
        lengths = (self._spans[:, 2] - self._spans[:, 1] + 40).astype(np.float32)
        return ranked(scores / lengths**0.75)

    def _passage(self, number: int) -> Passage:
        return Passage(*self._spans[number].tolist())


class Notes:
    """The client's notes, which no prompt holds until they are relevant."""

    def __init__(self, notes: Sequence[str]) -> None:
        cuts = [(n, *span) for n, note in enumerate(notes) for span in _cut(note)]
        self._spans = [Passage(NOTE + n, start, end) for n, start, end in cuts]
        self._texts = [notes[n][start:end] for n, start, end in cuts]
        self._index = Index(self._texts)
        self.size = self._index.size + sum(200 + 2 * len(text) for text in self._texts)

    def search(self, query: str, embed: Embed | None) -> list[Passage]:
        """Those that share two terms with the query, or one if either is short, or its meaning."""
        scores, asked = self._index.scores(query), set(terms(query))

        def is_relevant(number: int) -> bool:
            own = set(terms(self._texts[number]))
            return len(own & asked) > 1 or min(len(own), len(asked)) <= _FEW_TERMS

        best = ranked(scores * (scores > scores.max(initial=0) * _RELATIVE * 2))[:_SHORTLIST]
        order = list(filter(is_relevant, best))
        if embed:
            close = similarities(query, self._texts[:_EMBEDDED], embed)
            order = fused(order, ranked(close * (close > _CLOSE)))
        return [self._spans[number] for number in order]


def _cut(text: str) -> Iterator[tuple[int, int]]:
    return passages(text, _WHOLE) if len(text) <= _WHOLE else passages(text)
