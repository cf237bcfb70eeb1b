"""Reads files and folders into one text, which is the same whenever the files are."""

import hashlib
import json
import os
import stat
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import webencodings

from farspan.contexts import reading
from farspan.contexts.documents import Document, Excerpt, LeftOut, counted
from farspan.contexts.pack.secrecy import holds_private_key, leads_to_secret
from farspan.contexts.pack.walking import Walk
from farspan.errors import FarspanError

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

STDIN = "-"
MOST_MIB = 1024
_USUAL_TAG = "file-7c1e"


@dataclass(frozen=True)
class Pack:
    documents: Sequence[Document]
    left_out: Sequence[LeftOut] = ()

    @cached_property
    def tag(self) -> str:
        """The tag around each file. To stay cached, it changes only if a file contains it."""
        texts = [text for document in self.documents for text in (document.path, document.text)]
        if not any(_USUAL_TAG in text for text in texts):
            return _USUAL_TAG
        digest = hashlib.sha256()
        for text in texts:
            digest.update(text.encode())
        return f"file-{digest.hexdigest()[:16]}"

    @property
    def text(self) -> str:
        """The table of contents has no sizes, so an edit keeps the text before that file cached."""
        contents = [f"Contents ({counted(len(self.documents), 'file')}):"]
        contents += (quoted(document.path) for document in self.documents)
        return self.render("\n".join(contents), (document.whole() for document in self.documents))

    def require_text(self) -> None:
        if not any(document.text.strip() for document in self.documents):
            why = "".join(f"; {quoted(x.path)}: {x.reason}" for x in self.left_out[:3])
            raise FarspanError(f"found no text to read{why}")

    def render(self, contents: str, excerpts: Iterable[Excerpt]) -> str:
        faults = (f"Not read: {quoted(x.path)}: {x.reason}" for x in self.left_out if x.fault)
        return "".join(["\n".join([contents, *faults]), "\n\n", *map(self.block, excerpts)])

    def block(self, excerpt: Excerpt) -> str:
        source, text = excerpt.source, excerpt.text
        part = "" if source.form == "whole" else f' part="{source.place or source.form}"'
        end = "\n" if text and not text.endswith("\n") else ""
        return f"<{self.tag} path={quoted(source.path)}{part}>\n{text}{end}</{self.tag}>\n"


def quoted(path: str) -> str:
    return json.dumps(path, ensure_ascii=False)


def pack(
    paths: Paths,
    *,
    strip: bool = False,
    exclude: Sequence[str] = (),
    gitignore: bool = True,
    secrets: bool = False,
    encoding: str = "utf-8",
) -> Pack:
    """Read files and folders, and standard input for "-". Names start at their common folder."""
    if webencodings.lookup(encoding) is None:
        raise FarspanError(f"unknown encoding {encoding!r}: try euc-kr, shift_jis, gbk or latin1")
    given = [os.fspath(p) for p in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    found = _find([path for path in given if path != STDIN], Walk(exclude, gitignore, secrets))
    documents, left_out, size = [], [], 0
    for item in _read([*found, *[("(standard input)", STDIN)] * (STDIN in given)], encoding):
        if isinstance(item, LeftOut):
            left_out.append(item)
        elif not secrets and holds_private_key(item.text):
            left_out.append(LeftOut(item.path, "holds a private key", fault=True))
        elif (size := size + len(item.text)) > MOST_MIB << 20:
            raise FarspanError(f"over {MOST_MIB:,} MiB of text: name fewer files, or use --exclude")
        else:
            documents.append(item)
    if strip:
        from farspan.contexts.pack.stripping import stripped

        documents = list(map(stripped, documents))
    return Pack(documents, left_out)


def _find(paths: Sequence[str], walk: Walk) -> list[tuple[str, str | LeftOut]]:
    """Each file's name and its path, in the order of the names."""
    found: dict[str, str | LeftOut] = {}
    bases = []
    for path in paths:
        root = Path(os.path.abspath(path))  # noqa: PTH100, as a link keeps the name that it was given
        try:
            is_pipe = stat.S_ISFIFO(root.stat().st_mode)  # as the shell's <(command) is
            if not walk.secrets and leads_to_secret(root):
                items: Iterable[str | LeftOut] = [LeftOut(str(root), "secret")]
                base = root.parent
            elif root.is_dir():
                items, base = list(walk.files(root)), root
            else:
                items, base = [str(root)], root.parent
        except OSError as error:
            raise FarspanError(f"cannot read {path!r}: {error.strerror}") from None
        bases += [] if is_pipe else [base]
        for item in items:  # a file that is named is read, though its folder ignores it
            if isinstance(item, str):
                found[item] = item
            else:
                found.setdefault(item.path, item)
    common = f"{os.path.commonpath(bases).rstrip('/')}/" if bases else ""
    named = {path: _name(path.removeprefix(common)) for path in found}
    return [(named[p], found[p]) for p in sorted(found, key=lambda p: (named[p].split("/"), p))]


def _name(path: str) -> str:
    text = os.fsencode(path).decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", text) or "./"


def _read(
    files: Iterable[tuple[str, str | LeftOut]], encoding: str
) -> Iterator[Document | LeftOut]:
    for name, path in files:
        try:
            if isinstance(path, LeftOut):
                yield LeftOut(name, path.reason, path.fault)
            elif path == STDIN:
                yield from reading.read(name, sys.stdin.buffer, encoding)
            else:
                with open(path, "rb") as file:  # noqa: PTH123, as a Path costs more than the read
                    yield from reading.read(name, file, encoding)
        except OSError as error:
            yield LeftOut(name, f"unreadable: {error.strerror}", fault=True)
