"""The rules of .gitignore files, applied as git does: to each entry of a folder on its own."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pathspec import GitIgnoreSpec

from farspan.contexts.reading import decode

_GROUP = re.compile(r"\(\?P<\w+>")


class _Patterns:
    def __init__(self, folder: Path, lines: Iterable[str]) -> None:
        self._start = len(unicodedata.normalize("NFC", str(folder)).rstrip("/")) + 1
        self._patterns: list[tuple[re.Pattern[str], bool]] = []
        for line in lines:
            with suppress(ValueError, re.error):  # git skips a malformed pattern too
                inside = f"{line}/*" if line.endswith("/**") else line  # and not the folder itself
                for pattern in GitIgnoreSpec.from_lines([inside]).patterns:
                    if pattern.regex and pattern.include is not None:
                        self._patterns.insert(0, (pattern.regex, pattern.include))
        sources = (_GROUP.sub("(?:", regex.pattern) for regex, _ in self._patterns)
        self._any = re.compile("|".join(sources) or "(?!)")  # most paths match none

    def ignores(self, path: str) -> bool | None:
        if self._any.search(path := path[self._start :]):
            for regex, ignored in self._patterns:
                # A match of the group that ends early is of a parent folder, already checked.
                if any(not m.lastindex or m.end() == len(path) for m in regex.finditer(path)):
                    return ignored
        return None


@dataclass(frozen=True)
class Rules:
    _innermost_first: tuple[_Patterns, ...] = ()

    @classmethod
    def above(cls, root: Path) -> "Rules":
        """The rules of the repository around `root`.

        If they ignore `root` itself, none apply: the user asked for that folder by name.
        """
        chain = [root, *root.parents]
        top = next((n for n, folder in enumerate(chain) if (folder / ".git").exists()), None)
        if top is None:
            return cls()
        rules = cls().with_file(chain[top], ".git/info/exclude")
        for inner in reversed(chain[:top]):
            rules = rules.with_file(inner.parent, ".gitignore")
            if rules.ignore(f"{inner}/"):
                return cls()
        return rules

    def with_lines(self, folder: Path, lines: Iterable[str]) -> "Rules":
        return Rules((_Patterns(folder, lines), *self._innermost_first))

    def with_file(self, folder: Path, name: str) -> "Rules":
        if (file := folder / name).is_symlink() or not file.is_file():
            return self
        return self.with_lines(folder, decode(file.read_bytes()).split("\n"))

    def ignore(self, path: str) -> bool:
        """`path` is absolute. A folder's ends with a slash."""
        path = unicodedata.normalize("NFC", path)
        for patterns in self._innermost_first:
            if (ignored := patterns.ignores(path)) is not None:
                return ignored
        return False
