"""Checks a summary's paths, ids and figures against the text that it was written from."""

import re
from itertools import pairwise

from farspan.compaction.recall.search import terms

_CANDIDATE = re.compile(r"/?[A-Za-z0-9_][A-Za-z0-9_./\\-]*(?:,\d{3}\b[\d.]*)*")
_WORD = re.compile(r"[A-Za-z0-9_]+")
_NAME = re.compile(r"[^\W_]_|_[^\W_]|[a-z][A-Z]|[A-Za-z]\d|\d[A-Za-z]+\d")
_FIGURE = re.compile(r"\d+(?:\.\d+)*")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}\b)")
_FILE = re.compile(r"[\w.-]*[A-Za-z_][\w-]\.[a-z][a-z0-9]{0,4}")
_TICKET = re.compile(r"[A-Z]{2,}-\d+")
_COUNTED = 12
"""A model may count this far for itself."""


class Source:
    def __init__(self, text: str) -> None:
        self._text = text.lower().replace("\\", "/")
        self._words = set(_WORD.findall(self._text))
        figures = _FIGURE.findall(f"{text} {_THOUSANDS.sub('', text)}")
        self._figures = {form for figure in figures for form in _forms(figure)}
        self._terms = set(terms(text))

    def bears_on(self, line: str) -> bool:
        """Whether the line is about this conversation at all."""
        own = terms(line)
        return sum(term in self._terms for term in own) * 3 > len(own)

    def lacks(self, line: str) -> list[str]:
        candidates = (match.rstrip("./\\-") for match in _CANDIDATE.findall(line))
        return [text for text in dict.fromkeys(candidates) if not self._has(text)]

    def _has(self, text: str) -> bool:
        *folders, last = steps = _THOUSANDS.sub("", text).replace("\\", "/").lstrip("/").split("/")
        files = [step for step in steps if _FILE.fullmatch(step)]
        if not all(self._holds(name) for name in (*files, *_TICKET.findall(text))):
            return False
        # A listing shows a file apart from its folder. "a.py/b.py" and "read/write" are no paths.
        if files == [last]:
            joints = [f"{a}/{b}" for a, b in pairwise(folders)] or folders
            if not all(map(self._holds, joints)):
                return False
        for step in (step for step in steps if step not in files):
            names = [word for word in _WORD.findall(step) if _NAME.search(word)]
            if any(name.lower() not in self._words for name in names):
                return False
            if not names and not all(map(self._has_figure, _FIGURE.findall(step))):
                return False
        return True

    def _holds(self, text: str) -> bool:
        """As a whole: a name that was cut short is another name."""
        text, at = text.lower(), -1
        while (at := self._text.find(text, at + 1)) >= 0:
            around = (
                self._text[max(at - 1, 0) : at] + self._text[at + len(text) : at + len(text) + 1]
            )
            if not _WORD.search(around):
                return True
        return False

    def _has_figure(self, figure: str) -> bool:
        return _plain(figure) in self._figures or (
            figure.isdigit() and len(figure) < 3 and int(figure) <= _COUNTED
        )


def _forms(figure: str) -> set[str]:
    """The figure, and each shorter form that a summary may give: 3.11.7 as 3.11, or 3."""
    parts = figure.split(".")
    return {_plain(".".join(parts[:end])) for end in range(1, min(len(parts), 4) + 1)}


def _plain(figure: str) -> str:
    return re.sub(r"^0+(?=\d)|\.0+$|(?<=\.\d)0+$", "", figure)
