"""Names each conversation, so that its requests reach the same data-parallel rank and its cache."""

import hashlib
import threading
from collections.abc import Sequence

import msgspec
from cachetools import LRUCache

from farspan.compaction.messages import Wire, text_of

_REMEMBERED = 1 << 16


class Conversations:
    """A name is a hash of the messages up to the first that follows an assistant's.

    A first request has none of those, and is named by its opening alone. The first conversation to
    go on from an opening keeps that name, as its prompt is cached there. The others spread out.
    """

    def __init__(self) -> None:
        self._heirs: LRUCache[str, str] = LRUCache(_REMEMBERED)
        self._lock = threading.Lock()

    def name(self, wires: Sequence[Wire]) -> str:
        answer = next((at for at, wire in enumerate(wires) if wire["role"] == "assistant"), None)
        opening = _hashed(wires[:answer])
        if answer is None:
            return opening
        # What follows the answer is left out if it is a result, as a client may clear that later.
        asked = [wire for wire in wires[answer + 1 : answer + 2] if wire["role"] != "tool"]
        own = _hashed([wires[answer], *asked], opening)
        with self._lock:
            return opening if self._heirs.setdefault(opening, own) == own else own


def _hashed(wires: Sequence[Wire], seed: str = "") -> str:
    texts = [(text_of(wire), wire.get("tool_calls")) for wire in wires]
    return hashlib.sha256(msgspec.json.encode([seed, texts])).hexdigest()[:32]
