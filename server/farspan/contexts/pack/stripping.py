"""Takes the comments and blank lines out of a document, and remembers where its lines were."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import PurePosixPath

from pygments.lexers import get_lexer_for_filename
from pygments.token import Comment, Name, String, Text, _TokenType, is_token_subtype
from pygments.util import ClassNotFound

from farspan.contexts.documents import Document
from farspan.contexts.pack.scanning import Token, scanned

_PROSE = {".md", ".markdown", ".rst", ".txt", ".log", ".diff", ".patch", ".pdf"}
_CODE_IN_DISGUISE = Comment.Preproc, Comment.PreprocFile, Comment.Hashbang


def stripped(document: Document) -> Document:
    lines, literal, cut = [""], set[int](), set[int]()
    for kind, text in _tokens(document):
        first, *rest = text.split("\n")
        role = _role(kind)
        if role is Comment and not _in_macro_string(lines[-1]):
            cut.add(len(lines) - 1)
            first, rest = " " * lines[-1][-1:].isalnum(), [""] * len(rest)  # a/**/b is not ab
        elif role is String:
            literal.update(range(len(lines) - 1, len(lines) - 1 + len(rest)))
        lines[-1] += first
        lines += rest
    kept = [n for n, line in enumerate(lines) if line.strip() or n in literal]
    text = "".join(f"{lines[n].rstrip() if n in cut else lines[n]}\n" for n in kept)
    numbers = [document.numbers[n] if document.numbers else n + 1 for n in kept]
    return replace(document, text=text, numbers=numbers)


@cache
def _role(kind: _TokenType) -> _TokenType:
    if is_token_subtype(kind, Comment) and kind not in _CODE_IN_DISGUISE:
        return Comment
    is_yaml_block = kind is Name.Constant
    return String if is_token_subtype(kind, String) or is_yaml_block else Text


def _in_macro_string(line: str) -> bool:
    """Pygments sees a comment in `#define URL "http://host"`."""
    return line.lstrip().startswith("#") and line.count('"') % 2 == 1


def _tokens(document: Document) -> Iterable[Token]:
    path, text = PurePosixPath(document.path), document.text
    suffix = path.suffix.lower()
    if tokens := scanned(suffix, text):
        return tokens
    if suffix not in _PROSE:
        with suppress(ClassNotFound):
            # The text decides between languages that share a suffix, such as Perl and Prolog.
            return get_lexer_for_filename(path.name, text[:4096], stripnl=False).get_tokens(text)
    return [(Text, text)]
