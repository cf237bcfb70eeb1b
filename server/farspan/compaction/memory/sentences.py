"""Cuts a text into the spans that the memory keeps or leaves out. Joined, they are the text."""

import re
from collections.abc import Iterable, Iterator

_FENCE = re.compile(r"(^[ \t]*```[^`\n]*$.*?(?:^[ \t]*```\s*|\Z))", re.DOTALL | re.MULTILINE)
_BULLET = r"(?:[-*•]|\d{1,3}[.)]|#{1,6})[ \t]"
_PARAGRAPH_END = re.compile(r"\n(?<!:\n)(?<!:\r\n)[ \t\r]*\n\s*")
_LIST = re.compile(rf":\s{{1,8}}{_BULLET}")
_ABBREVIATIONS = r"\be\.g", r"\bi\.e", r"\bvs", r"\betc", r"\b[DM]r", r"\bMs", r"\bMrs", r"\bNo"
_NO_STOP = "".join(rf"(?<!{word}\.)" for word in (*_ABBREVIATIONS, r"\.[A-Z]", r"^\d", r"\.\."))
_SENTENCE_END = re.compile(
    rf"[.!?。！？।؟\n](?:(?<=[.!?]){_NO_STOP}[\"'”’)*]{{0,2}}\s+|(?<=[。！？।؟])\s*"
    rf"|(?<=\n)(?=[ \t]{{0,8}}{_BULLET}))",
    re.MULTILINE,
)
_CLAUSE = re.compile(r"[^\n]{80,200}?[,;]\s+|[^\n]{1,200}(?:\s+|\Z)|[^\n]{1,200}|\n+")
_LONGEST = 1000
_LEAST = 40
LINES = 100
"""The characters of code or output that make a span."""


def sentences(text: str, *, lists_whole: bool = False) -> Iterator[tuple[str, bool]]:
    """Each span, and whether it is quoted: in a code block, or behind `>`.

    A very short sentence stays with the one before it, which it may qualify: "Just this once."
    """
    for number, block in enumerate(_FENCE.split(text)):
        if number % 2:
            yield from ((span, True) for span in lines(block))
            continue
        for paragraph in _cut(block, _PARAGRAPH_END):
            quoted = paragraph.lstrip().startswith(">")
            if lists_whole and len(paragraph) <= _LONGEST and _LIST.search(paragraph):
                yield paragraph, quoted  # "Never do these:" means nothing apart from its items
                continue
            for span in _joined(_cut(paragraph, _SENTENCE_END), _LEAST):
                quoted = quoted or "\n>" in span
                yield from ((s, quoted) for s in (lines(span) if len(span) > _LONGEST else [span]))


def lines(text: str) -> Iterator[str]:
    """Short lines are grouped, and a long one is cut at commas or spaces."""
    span = ""
    for match in _CLAUSE.finditer(text):
        if span.strip() and len(span) + len(match[0]) > LINES:
            yield span
            span = ""
        span += match[0]
    if span:
        yield span


def flat(text: str) -> str:
    return " ".join(text.split())


def _cut(text: str, end: re.Pattern[str]) -> Iterator[str]:
    start = 0
    for match in end.finditer(text):
        yield text[start : match.end()]
        start = match.end()
    if start < len(text):
        yield text[start:]


def _joined(spans: Iterable[str], least: int) -> Iterator[str]:
    held = ""
    for span in spans:
        if len(held) >= least // 2 and (len(span) >= least or len(held) > 5 * least):
            yield held
            held = ""
        held += span
    if held:
        yield held
