"""Chooses what to show of files that do not fit: whole files, compressed logs, then passages."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from farspan.compaction.recall import search
from farspan.compaction.stages.lines import compress
from farspan.compaction.stages.templates import templates
from farspan.contexts.ask.outline import outline
from farspan.contexts.ask.prompts import Layout, Turns
from farspan.contexts.documents import Document, Excerpt, Shown, Source
from farspan.contexts.pack.packing import Pack
from farspan.errors import FarspanError

_PASSAGE_CHARS = 900
_OUTLINE_SHARE, _WHOLE_SHARE, _LOG_SHARE, _OPENINGS_SHARE = 0.2, 0.6, 0.5, 0.5
_TRIES = 12
_RELEVANT = 0.4
"""A whole file needs a passage with this share of the best one's score."""
_LEAST_LOG_TOKENS, _MOST_LOGS = 150, 32
_LOG_NAME = re.compile(r"\.(?:log|out|err)(?:[.-][\d-]+)?$", re.IGNORECASE)
_ANY_KIND = re.compile(r"(?:^|/)[^./]+(?:\.txt|\.jsonl|\.ndjson|\.\d+)?$")


class _Passage(NamedTuple):
    document: int
    start: int
    end: int


class Selector:
    """Indexes the files once, for any number of questions."""

    def __init__(self, pack: Pack, layout: Layout) -> None:
        self._pack, self._documents, self._layout = pack, pack.documents, layout
        self._tokens = layout.client.estimate
        room = int(layout.room(["?"]) * _OUTLINE_SHARE)
        self._outline = outline(pack.documents, room, self._tokens)
        self._passages = [
            _Passage(number, *span)
            for number, document in enumerate(pack.documents)
            for span in search.passages(document.text, min(_PASSAGE_CHARS, layout.limit // 3))
        ]
        texts = (f"{self._documents[p.document].path}\n{self._text(p)}" for p in self._passages)
        self._index = search.Index(list(texts))
        self._logs = [number for number, document in enumerate(pack.documents) if _is_log(document)]
        self._compressed: dict[tuple[int, int], str] = {}

    def show(self, turns: Turns, bytes_per_token: float) -> Shown:
        """Select text that fits by the server's count. `bytes_per_token` is a first guess."""
        layout = self._layout
        budget = layout.limit - layout.tokens(self._pack.render(self._outline, []), turns)
        # A follow-up such as "and why?" has its subject in the question before.
        scores = self._index.scores(turns[-1])
        scores += self._index.scores("".join(turns[-3:-2])) / 2
        for _ in range(_TRIES if budget > 0 else 0):
            if not (excerpts := self._select(scores, budget, bytes_per_token)):
                break
            text = self._pack.render(self._outline, excerpts)
            if (excess := layout.tokens(text, turns) - layout.limit) <= 0:
                return Shown(text, [excerpt.source for excerpt in excerpts])
            bytes_per_token *= 0.97 * budget / (budget + excess)
        raise FarspanError(
            f"no passage fits beside the question in {layout.limit:,} tokens: shorten it, lower "
            "--max-tokens or raise --context-tokens"
        )

    def _select(self, scores: search.Scores, budget: int, bytes_per_token: float) -> list[Excerpt]:
        """About `budget` tokens, in the files' order."""
        order = search.ranked(scores)
        found = [self._passages[number] for number in order]
        strong = found[: int((scores >= _RELEVANT * scores.max(initial=0)).sum())]
        room = total = budget * bytes_per_token

        whole: dict[int, Excerpt] = {}
        for number in dict.fromkeys(passage.document for passage in strong):
            size = self._size(number, self._documents[number].text)
            if size <= room - total * (1 - _WHOLE_SHARE):
                whole[number], room = self._documents[number].whole(), room - size

        places = {n: place for place, n in enumerate(dict.fromkeys(p.document for p in found))}
        logs = sorted(set(self._logs) - set(whole), key=lambda n: (places.get(n, len(found)), n))
        compressed = dict(self._compress(logs, int(budget * _LOG_SHARE * room / total)))
        room -= sum(self._size(number, log.text) for number, log in compressed.items())
        whole |= {n: log for n, log in compressed.items() if log.source.form == "whole"}

        spans = defaultdict[int, set[tuple[int, int]]](set)
        # Where the question matches little, the start of each file is the best guess.
        openings = sorted(self._passages, key=lambda passage: passage.start)
        for passages, floor in ((found, 0.0), (openings, total * _OPENINGS_SHARE)):
            for passage in passages:
                if passage.document not in whole and passage[1:] not in spans[passage.document]:
                    if (size := self._size(passage.document, self._text(passage))) > room - floor:
                        break
                    spans[passage.document].add(passage[1:])
                    room -= size

        excerpts = []
        for number in sorted({*whole, *compressed, *spans}):
            if first := whole.get(number) or compressed.get(number):
                excerpts.append(first)
            excerpts += self._documents[number].excerpts(_merged(spans[number]))
        return excerpts

    def _compress(self, logs: list[int], budget: int) -> Iterator[tuple[int, Excerpt]]:
        logs = logs[: min(budget // _LEAST_LOG_TOKENS, _MOST_LOGS)]
        for number in logs:
            log, share = self._documents[number], budget // len(logs)
            if (number, share) not in self._compressed:
                self._compressed[number, share] = compress(log.text, share, self._tokens)
            text = self._compressed[number, share]
            form = Source(log.path, "whole" if text == log.text else "compressed")
            yield number, Excerpt(form, text)

    def _text(self, passage: _Passage) -> str:
        return self._documents[passage.document].text[passage.start : passage.end]

    def _size(self, document: int, text: str) -> int:
        """Bytes of the text and its tags. Tags are weighted up, as they take more tokens a byte."""
        frame = Excerpt(Source(self._documents[document].path, "passage", "lines 1000-1000"), "")
        return len(text.encode()) + 3 * len(self._pack.block(frame).encode()) // 2


def _is_log(document: Document) -> bool:
    if _LOG_NAME.search(document.path):
        return True
    lines = document.text[:100_000].splitlines() if _ANY_KIND.search(document.path) else []
    lines = [line for line in lines if line.strip()]
    return len(lines) >= 50 and len(set(templates(lines))) * 2 < len(lines)


def _merged(spans: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            start = merged.pop()[0]
        merged.append((start, end))
    return merged
