"""Finds the passages of a text that bear on a query: BM25, fused with embeddings if given."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain

import numpy as np
import Stemmer
from numpy.typing import NDArray

Scores = NDArray[np.float32]
Embed = Callable[[Sequence[str]], Scores]
"""Texts to vectors of length one, a row for each."""

_BOUNDARY = re.compile(r"[.!?][\"'”’)*]{0,2}\s+|[。！？]|\n\s*")
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7a3"
"""Kana, Han and Hangul. Their words take endings or have no spaces, so pairs of them are terms."""
_WORD = re.compile(rf"[{_UNSPACED}]{{1,64}}|[^\W{_UNSPACED}]{{1,64}}")
_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_COMMON_WORDS = """
a about after again all also am an and any are as at be because been before being both but by can
could d did didn do does doesn doing don each for from had has have having he hello her here hey hi
him his how i if in into is isn it its just let ll m me more most much my no nor not now of oh ok
okay on once only or other our out over please re really s same she should so some such t tell than
thank thanks that the their them then there these they this those through to too until up us ve
very was we well were what when where which while who why will with would yes you your
니다 습니 입니 합니 세요 어요 에요 예요 나요 해요 해줘 주세 에서 으로 하는 하고 있는 있습 무엇 뭐였
였지 였어 인가 가요 그리 리고 이 그 저 수 것 좀 뭐
"""
_COMMON = frozenset(_COMMON_WORDS.split())
_STEM = Stemmer.Stemmer("english", 0).stemWord  # it holds the interpreter lock throughout
_ASSENT_WORDS = """
ahead alright awesome carry continue cool done finish fine go going good great keep lgtm looks nah
next nice nope now perfect proceed rest retry right sounds still sure try work yeah yep yup
"""
_ASSENT = frozenset(map(_STEM, _ASSENT_WORDS.split()))
_BARE_CHARS, _BARE_TERMS = 10, 2
_RANK_OFFSET = 60


def passages(text: str, size: int = 600) -> Iterator[tuple[int, int]]:
    """Spans of at most `size` characters, cut at sentences or lines, and overlapping by one."""
    start = 0
    while len(text) - start > size:
        cuts = [match.end() for match in _BOUNDARY.finditer(text, start, start + size)]
        end = cuts[-1] if cuts else start
        if end - start < size // 4:  # one sentence all but fills it
            end = text.rfind(" ", start + size // 2, start + size) + 1 or start + size
        yield start, end
        start = next((cut for cut in cuts if end - size // 3 <= cut < end and cut > start), end)
    if text[start:].strip():
        yield start, len(text)


def terms(text: str) -> list[str]:
    words = _WORD.findall(text if text.isascii() else unicodedata.normalize("NFKC", text))
    return list(chain.from_iterable(map(_terms_of, words)))


def has_subject(text: str) -> bool:
    """Not so "go ahead", which answers the last turn. In any language, a word or two has none."""
    own = set(terms(text)) - _ASSENT
    is_bare = len(text.strip()) <= _BARE_CHARS and len(own) <= _BARE_TERMS
    return bool(own) and not (is_bare and not re.search(r"[?？\d]|\w[._]\w", text))


@lru_cache(1 << 16)
def _terms_of(word: str) -> tuple[str, ...]:
    if word[0] >= "\u3040" and re.match(f"[{_UNSPACED}]", word):
        pairs = [word[at : at + 2] for at in range(len(word) - 1)]
        # A Korean word of one syllable, with its particle, makes a pair that is neither.
        forms = [*pairs, word[0]] if len(word) < 3 else pairs
        return tuple(form for form in forms if form not in _COMMON)
    parts = _PART.findall(word) if word.isascii() else []
    forms = [form.lower() for form in ([word, *parts] if len(parts) > 1 else [word])]
    return tuple(_STEM(form) for form in forms if form not in _COMMON)


class Index:
    """BM25 over a fixed list of texts, which it does not keep."""

    def __init__(self, texts: Sequence[str]) -> None:
        import bm25s  # a second, which a request that fits should not pay

        self._vocabulary: dict[str, int] = {"": 0}
        known = self._vocabulary
        # The empty term keeps a text with no words from being an empty row.
        rows = [[known.setdefault(t, len(known)) for t in terms(text)] or [0] for text in texts]
        self._count = len(rows)
        self._bm25 = bm25s.BM25(backend="numpy")
        self._bm25.index((rows or [[0]], known), show_progress=False)
        self._frequency = np.diff(self._bm25.scores["indptr"])
        self.size = 8 * len(self._bm25.scores["data"]) + 160 * len(known)
        """Roughly the bytes that it holds."""

    def scores(self, query: str) -> Scores:
        """One for each text. It is zero where they share no term."""
        ids = sorted({self._vocabulary[term] for term in terms(query) if term in self._vocabulary})
        if not ids:
            return np.zeros(self._count, np.float32)
        scores: Scores = self._bm25.get_scores_from_ids(ids)
        return scores

    def rarity(self, query: str) -> Mapping[str, float]:
        """The inverse document frequency of each term of the query."""
        ids = {term: self._vocabulary.get(term) for term in terms(query)}
        found = {term: 0 if id is None else int(self._frequency[id]) for term, id in ids.items()}
        return {t: float(np.log1p((self._count - n + 0.5) / (n + 0.5))) for t, n in found.items()}

    def held(self, query: str) -> Scores:
        """For each text, the summed rarity of the query's terms that it holds."""
        sums, matrix = np.zeros(self._count, np.float32), self._bm25.scores
        for term, rarity in sorted(self.rarity(query).items()):
            if (id := self._vocabulary.get(term)) is not None:
                sums[matrix["indices"][matrix["indptr"][id] : matrix["indptr"][id + 1]]] += rarity
        return sums


def ranked(scores: Scores) -> list[int]:
    """The texts that score at all, the best first and, among equals, the last."""
    order = np.argsort(scores, kind="stable")[::-1]
    best: list[int] = order[scores[order] > 0].tolist()
    return best


def similarities(query: str, texts: Sequence[str], embed: Embed) -> Scores:
    vectors = embed([query, *texts])
    cosines: Scores = vectors[1:] @ vectors[0]
    return cosines


def fused(*rankings: Sequence[int]) -> list[int]:
    """Reciprocal rank fusion."""
    scores: dict[int, float] = {}
    for ranking in rankings:
        for place, item in enumerate(ranking):
            scores[item] = scores.get(item, 0) + 1 / (_RANK_OFFSET + place)
    return sorted(scores, key=lambda item: -scores[item])
