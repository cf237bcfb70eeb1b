"""What a window holds: the tokens of files and folders, and their share of it."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from farspan.errors import FarspanError
from farspan.planning.quantities import PlanError

Count = Callable[[str], int]
Text = tuple[str, str | None]
"""A file's name and its text, which is None if it has none."""

_UNWANTED = ".*", "node_modules/", "__pycache__/"


@dataclass(frozen=True)
class FileTokens:
    name: str
    tokens: int


@dataclass(frozen=True)
class Counted:
    files: list[FileTokens]
    """The largest first."""
    skipped: list[str]
    """Files that hold no text."""


@dataclass(frozen=True)
class Contents(Counted):
    tokens: int
    share_of_window: float
    tokens_left: int
    """Negative if the files overflow the window."""


def in_window(counted: Counted, window: int) -> Contents:
    tokens = sum(file.tokens for file in counted.files)
    return Contents(counted.files, counted.skipped, tokens, tokens / window, window - tokens)


def count_texts(texts: Iterable[Text], count: Count) -> Counted:
    """A byte order mark and Windows line ends do not count."""
    files, skipped = [], []
    for name, text in texts:
        if text is None or "\0" in text:
            skipped.append(name)
        else:
            files.append(FileTokens(name, count(text.removeprefix("\ufeff").replace("\r\n", "\n"))))
    return Counted(sorted(files, key=lambda file: -file.tokens), skipped)


def read_texts(paths: Sequence[str | os.PathLike[str]]) -> Iterator[Text]:
    """Read files as `farspan ask` does, but skip hidden files and installed packages."""
    from farspan.contexts import pack

    try:
        read = pack(paths, exclude=_UNWANTED)
    except FarspanError as error:
        raise PlanError(str(error)) from None
    texts = {document.path: document.text for document in read.documents}
    unread = (item.path for item in read.left_out if item.fault or item.reason == "binary")
    yield from (dict.fromkeys(unread) | texts).items()
