"""What a checkpoint has left out, cut into passages, and which of them bear on a query."""

from collections import Counter
from collections.abc import Iterator, Sequence, Set
from itertools import islice
from typing import NamedTuple

import numpy as np

from farspan.compaction.checkpoints import Checkpoint
from farspan.compaction.history import History
from farspan.compaction.messages import Form, Voice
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
_SHORTLIST = 16
_MOST_FACTS = 3
_FEW_WORDS = 4
_COVERAGE = 0.45
_RARE_TERMS_OF_FACT = 2.5
_RARE_TERMS_OF_SUBJECT = 1.5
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
        quoted: Counter[int] = Counter()
        for quote in checkpoint.shown.quotes if checkpoint.shown else ():
            quoted[quote.place[0]] += len(quote.text) + 1
        spans, texts, facts = [], [], []
        for m in history.messages[len(history.head) : checkpoint.end]:
            content, spoken = m.content, m.voice in (Voice.PERSON, Voice.SYSTEM)
            gone = m.index not in raw and quoted[m.index] < len(content) * 0.95
            for start, end in _cut(content) if spoken else passages(content):
                spans.append((m.index, start, end))
                texts.append(content[start:end])
                facts.append((spoken, gone * (m.weight or 1)))
        self._spans = np.array(spans, np.int64).reshape(-1, 3)
        is_spoken, self._weight = np.array(facts, np.float32).reshape(-1, 2).T
        self._spoken = is_spoken > 0
        self._index = Index(texts)
        self.size = self._index.size + 40 * len(spans)

    def search(
        self, history: History, query: str, live: str, embed: Embed | None, light: bool
    ) -> Iterator[Passage]:
        """The best first. `live` is text that the prompt has, which an answer must improve on."""
        scores, asked = self._index.scores(query), _Query(query, live, self._index)
        facts = list(islice(self._facts(history, asked, scores), _MOST_FACTS))
        words = self._words(scores)
        words = self._needed(words, asked, scores) if light else words
        is_follow_up = light and not words and asked.known > asked.much(_RARE_TERMS_OF_SUBJECT)
        if embed and not is_follow_up:
            spoken = np.flatnonzero(self._spoken & (self._weight > 0))[-_EMBEDDED:].tolist()
            pool = list(dict.fromkeys([*ranked(scores * self._weight)[:_SHORTLIST], *spoken]))
            texts = [self._passage(number).text(history) for number in pool]
            close = np.zeros_like(scores)
            close[pool] = similarities(query, texts, embed)
            facts = fused(facts, ranked(close * (close > _VERY_CLOSE)))[:_MOST_FACTS]
            words = fused(words, self._by_value(close * (close > _CLOSE) * close))
        return map(self._passage, [*facts[:1], *words[:1], *facts[1:], *words[1:]])

    def _facts(self, history: History, query: _Query, scores: Scores) -> Iterator[int]:
        """Anyone's text comes back if it holds much of the query, and more than the prompt does."""
        least = query.much(_RARE_TERMS_OF_FACT)
        for number in ranked(scores * self._weight)[:_SHORTLIST]:
            held = query.terms_in(self._passage(number).text(history))
            mass, fresh = query.mass(held), query.mass(held - query.familiar)
            is_news = fresh >= query.rarest * _NEWS and mass > query.known
            if mass >= least and (is_news or mass > max(query.known * 2, query.whole * 0.8)):
                least = max(least, mass * 0.9)
                yield number

    def _words(self, scores: Scores) -> list[int]:
        """A person's words need only a loose match. They score higher if the reply matches too."""
        messages = self._spans[:, 0]
        best = np.zeros(int(messages.max(initial=0)) + 2, np.float32)
        np.maximum.at(best, messages, scores)
        return self._by_value(scores + best[messages + 1] * ~(scores <= 0))

    def _needed(self, words: list[int], query: _Query, scores: Scores) -> list[int]:
        """None while the prompt has a better match, and only a few unless a subject is back."""
        own = self._spoken * self._weight
        match = (self._index.held(query.text) * (own > 0)).max(initial=0)
        if match < query.known * 0.999:  # a tie must not hang on rounding
            return []
        if match >= query.much(_RARE_TERMS_OF_SUBJECT):
            return words
        return fused(ranked(scores * own)[:1], words[:_FEW_WORDS])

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
