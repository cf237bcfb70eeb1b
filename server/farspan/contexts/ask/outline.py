"""An outline of all the files, in as much detail as there is room for."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from farspan.contexts.documents import Document, counted
from farspan.contexts.pack.packing import quoted

_HEADING = re.compile(r"\n#{1,4} +([^\n]{1,60})")
_DEFINITION = re.compile(
    r"\n(?:(?:export|default|pub|public|async|abstract|final) +){0,3}"
    r"(?:def|class|function|func|fn|struct|enum|trait|interface|type|module) +(\w{1,60})"
)
_NAMES_PER_FILE = 24, 6, 2, 0


def outline(documents: Sequence[Document], budget: int, tokens: Callable[[str], int]) -> str:
    """It does not depend on the question, so it stays cached from one to the next."""
    title = f"Outline of {counted(len(documents), 'file')}. Only some of the text follows."
    texts = ("\n".join([title, *lines]) for lines in _details(documents))
    return next((text for text in texts if tokens(text) <= budget), title)


def _details(documents: Sequence[Document]) -> Iterator[list[str]]:
    """The fullest first: files with their headings, files, then ever shallower folders."""
    names = [_names(document) for document in documents]
    for most in _NAMES_PER_FILE:
        yield [
            f"{quoted(document.path)}: {', '.join(own[:most])}".removesuffix(": ")
            for document, own in zip(documents, names, strict=True)
        ]
    folders = [document.path.split("/")[:-1] for document in documents]
    for depth in range(max(map(len, folders)), 0, -1):
        sizes = Counter("/".join(folder[:depth]) or "." for folder in folders)
        yield [f"{quoted(f'{name}/')}: {counted(size, 'file')}" for name, size in sizes.items()]


def _names(document: Document) -> list[str]:
    pattern = _HEADING if document.path.endswith((".md", ".markdown", ".mdx")) else _DEFINITION
    found = islice(pattern.finditer(f"\n{document.text}"), _NAMES_PER_FILE[0])
    return [match[1] for match in found]
