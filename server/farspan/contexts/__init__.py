"""Packs files into a prompt, and asks a server about them."""

from farspan.contexts.ask.answers import Answer, Listener
from farspan.contexts.ask.chat import Chat, ask
from farspan.contexts.ask.client import Client
from farspan.contexts.documents import Document, LeftOut, Source
from farspan.contexts.pack.packing import Pack, pack

# The documented functions `ask` and `pack` shadow the subpackages of the same names, so reach their
# modules with `from farspan.contexts.ask.chat import ...`, not by attribute.
__all__ = [
    "Answer",
    "Chat",
    "Client",
    "Document",
    "LeftOut",
    "Listener",
    "Pack",
    "Source",
    "ask",
    "pack",
]
