"""Thins prose word by word, by a model's judgement of which words matter (LLMLingua-2)."""

import re
from collections.abc import Callable, Sequence

from farspan.compaction.stages.lines import compress
from farspan.compaction.stages.templates import ERROR, FRAME

Weigh = Callable[[Sequence[str]], Sequence[float]]
"""For each word of a text, the chance that it should stay."""

_PLAIN = re.compile(r"[(\"“‘']?[^\W\d_A-Z]*[A-Z]?[^\W\d_A-Z]+(?:['’-][^\W\d_]+)?[)\"”’']?[,;:]?")
_NEGATION = re.compile(
    r"(?i)^\W*(?:no|not|never|none|nor|without|except|only|\w+n['’]t)\W*$|[않못없안]"
)
_MARK = "[farspan compressed: words were left out]\n"
_LEAST_WORDS = 8
_MOST_THINNED = 3
"""Past this ratio thinned prose is noise, so whole lines go first."""
_LONGEST_TOKENS = 16_000


def thinned(text: str, budget: int, tokens: Callable[[str], int], weigh: Weigh) -> str:
    """Within the budget. Only plain words of prose lines go: no path, number, error or negation."""
    lines = text.splitlines()
    is_prose = sum(len(line) for line in lines if _is_prose(line)) * 2 > len(text)
    if not is_prose or budget * _MOST_THINNED > _LONGEST_TOKENS or tokens(text) <= budget:
        return compress(text, budget, tokens)
    rows = [
        line.split() if _is_prose(line) else [line]
        for line in compress(text, budget * _MOST_THINNED, tokens).splitlines()
    ]
    places = [(r, w) for r, row in enumerate(rows) if len(row) > 1 for w in range(len(row))]
    scores = weigh([rows[r][w] for r, w in places])
    order = [p for _, p in sorted(zip(scores, places, strict=True)) if _can_go(rows[p[0]][p[1]])]
    for tenths in range(11):
        gone = set(order[: len(order) * tenths // 10])
        kept = ([x for w, x in enumerate(row) if (r, w) not in gone] for r, row in enumerate(rows))
        if tokens(short := _MARK + "\n".join(map(" ".join, kept))) <= budget:
            return short
    return compress(text, budget, tokens)


def _is_prose(line: str) -> bool:
    words = line.split()
    if len(words) < _LEAST_WORDS or line.startswith(("  ", "\t", "[farspan")):
        return False
    plain = sum(_PLAIN.fullmatch(word) is not None for word in words)
    return plain * 3 >= len(words) * 2 and not ERROR.search(line) and not FRAME.match(line)


def _can_go(word: str) -> bool:
    return _PLAIN.fullmatch(word) is not None and not _NEGATION.search(word)
