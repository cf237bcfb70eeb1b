"""Finds the files under a folder as git would, without following links or entering secrets."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from farspan.contexts.documents import LeftOut
from farspan.contexts.pack.ignoring import Rules
from farspan.contexts.pack.secrecy import is_secret

_VERSION_CONTROL = {".git", ".hg", ".svn"}


@dataclass(frozen=True)
class Walk:
    exclude: Sequence[str] = ()
    gitignore: bool = True
    secrets: bool = False

    def files(self, root: Path) -> Iterator[str | LeftOut]:
        """Paths are absolute, including those of the entries that are left out."""
        excluded = Rules().with_lines(root, self.exclude)
        folders = [(str(root), Rules.above(root) if self.gitignore else Rules())]
        while folders:
            folder, rules = folders.pop()
            try:
                with os.scandir(folder) as listing:
                    entries = {entry.name: entry for entry in listing}
                if self.gitignore and ".gitignore" in entries:
                    rules = rules.with_file(Path(folder), ".gitignore")
            except OSError as error:  # without its rules, ignored files would be sent
                yield LeftOut(f"{folder}/", f"unreadable: {error.strerror}", fault=True)
                continue
            for entry in entries.values():
                is_folder = entry.is_dir(follow_symlinks=False)
                path = entry.path + "/" * is_folder
                if reason := self._reason(entry, path, excluded, rules):
                    yield LeftOut(path, reason)
                elif is_folder:
                    folders.append((entry.path, rules))
                else:
                    yield path

    def _reason(self, entry: os.DirEntry[str], path: str, excluded: Rules, rules: Rules) -> str:
        if entry.name in _VERSION_CONTROL:
            return "version control"
        if not self.secrets and is_secret(entry.name, path.endswith("/")):
            return "secret"
        if excluded.ignore(path):
            return "excluded"
        if rules.ignore(path):
            return "in .gitignore"
        if entry.is_symlink():  # a target inside the folder is visited on its own
            return "a link"
        return "" if entry.is_dir() or entry.is_file() else "not a regular file"
