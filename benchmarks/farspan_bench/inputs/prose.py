"""Real prose, cut to a length in tokens."""

import random
import re
from collections.abc import Callable
from functools import cache
from itertools import chain, cycle
from pathlib import Path

from farspan.contexts import reading
from farspan.contexts.documents import Document
from farspan.errors import FarspanError

Count = Callable[[str], float]
"""The tokens in a text."""

CREDIT = "the Python language reference (pydoc_data.topics), by the Python Software Foundation"

_SENTENCE_END = re.compile(r"(?<=[.!?])(?=\s)|(?<=[。！？])|(?<=\S)(?=\n\n)")
_PIECE = re.compile(r".{1,400}(?=\s|\Z)|.{1,400}", re.DOTALL)
_LEAST_CHARS = 500


class Prose:
    """Sentences, each with the space before it. Only those that are used get counted."""

    def __init__(self, text: str, count: Count) -> None:
        sentences = _SENTENCE_END.split(f"\n\n{text.strip()}")
        self._sentences = [piece for sentence in sentences for piece in _PIECE.findall(sentence)]
        self.count = cache(count)

    def take(self, rng: random.Random, tokens: float) -> list[str]:
        """Running text from a random place. It starts over at its end."""
        start, taken = rng.randrange(len(self._sentences)), []
        for sentence in chain(self._sentences[start:], cycle(self._sentences)):
            if (size := max(self.count(sentence), 1)) > tokens:
                words = sentence[: max(0, int(len(sentence) * tokens / size))].rpartition(" ")[0]
                taken += [f"{words}."] * bool(words.strip())
                break
            taken.append(sentence)
            tokens -= size
        return taken

    def is_shorter_than(self, tokens: int) -> bool:
        total = 0.0
        return all((total := total + self.count(s)) < tokens for s in self._sentences)


def english() -> str:
    """The paragraphs of the reference that every Python carries, without its code and tables."""
    from pydoc_data.topics import topics

    blocks = (block for topic in topics.values() for block in topic.split("\n\n"))
    paragraphs = (" ".join(block.split()) for block in blocks if block[:1].isalpha())
    wordy = (p for p in paragraphs if len(p) > 120 and p.endswith(".") and "::=" not in p)
    return "\n\n".join(dict.fromkeys(wordy))


def read(path: Path) -> str:
    """A text file or a PDF."""
    try:
        with path.open("rb") as file:
            parts = list(reading.read(str(path), file, "utf-8"))
    except OSError as error:
        raise FarspanError(f"cannot read {path}: {error.strerror}") from None
    text = "".join(part.text for part in parts if isinstance(part, Document))
    if not text.strip():
        raise FarspanError(f"{path} holds no text: give prose in UTF-8, or a PDF with text")
    if len(text) < _LEAST_CHARS:
        raise FarspanError(f"{path} has {len(text)} characters: give at least {_LEAST_CHARS}")
    return text
