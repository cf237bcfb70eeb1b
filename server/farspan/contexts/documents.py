"""The records of what was read, what was not, and which part of it a prompt holds."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

Form = Literal["whole", "compressed", "passage"]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


@dataclass(frozen=True, slots=True)
class LeftOut:
    path: str
    reason: str
    fault: bool = False
    """Whether text that was wanted is missing, as opposed to skipped by rule."""


@dataclass(frozen=True, slots=True)
class Source:
    path: str
    form: Form = "whole"
    place: str = ""
    """Such as "lines 10-52" or "page 3"."""

    def __str__(self) -> str:
        detail = "compressed" if self.form == "compressed" else self.place
        return f"{self.path} ({detail})" if detail else self.path


@dataclass(frozen=True, slots=True)
class Excerpt:
    source: Source
    text: str


@dataclass(frozen=True, slots=True)
class Shown:
    """Text for a prompt, and where it came from."""

    text: str
    sources: Sequence[Source]


@dataclass(frozen=True, slots=True)
class Document:
    path: str
    text: str = field(repr=False)
    unit: Literal["line", "page"] = "line"
    numbers: Sequence[int] | None = field(default=None, repr=False)
    """The file's line or page number for each line of `text`. None if the lines are the same."""

    def whole(self) -> Excerpt:
        return Excerpt(Source(self.path), self.text)

    def excerpts(self, spans: Iterable[tuple[int, int]]) -> Iterator[Excerpt]:
        """`spans` are of characters, in ascending order."""
        line = position = 0
        for start, end in spans:
            line, position = line + self.text.count("\n", position, start), start
            if end - start == len(self.text):
                yield self.whole()
                continue
            lines = line, line + self.text.count("\n", start, end - 1)
            first, last = (self.numbers[n] if self.numbers else n + 1 for n in lines)
            place = f"{self.unit} {first}" if first == last else f"{self.unit}s {first}-{last}"
            yield Excerpt(Source(self.path, "passage", place), self.text[start:end])
