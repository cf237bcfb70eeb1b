"""Cuts what was said into weighted pieces: a person's verbatim, an assistant's on one line."""

import re
from collections.abc import Callable

from farspan.compaction.memory import orders
from farspan.compaction.memory.record import LEFT_OUT, MAYBE, RULE, Kind, Piece
from farspan.compaction.memory.sentences import flat, sentences

_WEIGHTS: dict[Kind, float] = {"person": 6, "system": 3, "reply": 3.6, "said": 2.4, "thought": 1.6}
_WHOLE, _WHOLE_WITH_RULE, _WHOLE_WITH_QUOTE = 200, 160, 400
"""A text of up to so many characters is one piece. A rule must be cheap to keep."""
_PASTED, _OWN_ENDS = 4000, 800
"""A longer text is mostly pasted material, and only its ends are surely the person's own."""
_VERBATIM_ENDS, _SAID_ENDS = 1000, 30
"""Of a very long text, the pieces at each end that can be kept."""
_SCANNED = 8000
_MEDIA = re.compile(r"(?:\n\n\[\w+\]){1,64}\Z")
_MARKUP = re.compile(
    r"\*\*(\w[^*\n]*)\*\*|^#+ ([^\n]*?):?$|^THOUGHT:|^-{3,}$|</?think(?:ing)?>", re.MULTILINE
)
_ANNOUNCES = re.compile(r"\W*(?:\w+,? )?(?:let me|let's|I'll|I will|I need to)\b", re.IGNORECASE)
"""What a step is about to do shows in its call. In other languages only a final colon tells."""


def verbatim(kind: Kind, text: str, least_binds: int, tokens: Callable[[str], int]) -> list[Piece]:
    """What a text quotes binds nobody, and is shown only with its opening and its question."""
    spans = list(sentences(text, lists_whole=True))
    is_framed = kind == "person" and _may_quote(_MEDIA.sub("", text))
    questions = (at for at, (span, quoted) in enumerate(spans) if "?" in span and not quoted)
    frame = (0, max(questions, default=0)) if is_framed else ()
    pieces, start = list[Piece](), 0
    for at, (span, quoted) in enumerate(spans):
        pasted = len(text) > _PASTED and _OWN_ENDS < start < len(text) - _OWN_ENDS
        start, binds = start + len(span), 0
        if not quoted and kind != "earlier":
            binds = max(map(orders.binds, re.split(r"(?<=[.!?])\s+", span.strip())))
            binds = MAYBE * (binds == RULE) if pasted else max(binds, least_binds)
        if _VERBATIM_ENDS <= at < len(spans) - _VERBATIM_ENDS and not binds:
            pieces.append(Piece("", tokens(span) + (0 if pieces[-1].text else pieces.pop().cost)))
        else:
            weight = _WEIGHTS.get(kind, 2) * (0.15 if pasted else 0.3 if quoted else 1)
            pieces.append(Piece(span, tokens(span), weight, at in frame, binds))
    binds = max((piece.binds for piece in pieces), default=0)
    whole = _WHOLE_WITH_QUOTE if is_framed else _WHOLE_WITH_RULE if binds == RULE else _WHOLE
    if pieces and len(text) <= whole:
        return [Piece(text, tokens(text), max(piece.weight for piece in pieces), binds=binds)]
    return pieces


def _may_quote(text: str) -> bool:
    """Any text of several lines, unless it is two or three paragraphs of plain sentences."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    is_own = len(lines) <= 3 and not any(line.startswith((">", '"', "“", "`")) for line in lines)
    introduces = any(line.endswith((":", "?", ",", "：", "？")) for line in lines[:-1])
    return len(lines) > 1 and (introduces or not is_own or any(map(orders.binds, lines[:-1])))


def said(kind: Kind, text: str, tokens: Callable[[str], int]) -> list[Piece]:
    """A reply opens with its point. Work in progress has its findings at both ends."""
    if len(text) > 2 * _SCANNED:
        text = f"{text[:_SCANNED]}\n\n[…] {text[-_SCANNED:]}"
    spans, pieces = list(sentences(_MARKUP.sub(_unmarked, text).strip())), list[Piece]()
    for at, (span, quoted) in enumerate(spans):
        depth = at / 12 if kind == "reply" else min(at, len(spans) - at) / 5
        leads_on = at == len(spans) - 1 and span.rstrip().endswith(":")
        announces = kind != "reply" and (leads_on or _ANNOUNCES.match(span))
        if _SAID_ENDS <= at < len(spans) - _SAID_ENDS:
            pieces += [LEFT_OUT] * (at == _SAID_ENDS)
        elif span := flat(span):
            weight = _WEIGHTS[kind] / (1 + depth) * (0.4 if quoted else 0.5 if announces else 1)
            pieces.append(Piece(f"{span} ", tokens(span), weight))
    return pieces


def _unmarked(markup: re.Match[str]) -> str:
    return markup[1] or (f"{markup[2]}:" if markup[2] else "")
