"""What a compaction item or block holds under its seal: a line of JSON, then the handover."""

import hashlib
from dataclasses import dataclass

import msgspec

from farspan.api.fields import Json
from farspan.compaction.handover import Handover
from farspan.compaction.memory.blocks import defanged
from farspan.compaction.messages import Voice, as_text, text_of
from farspan.store.sealing import Sealer

FINGERPRINT_BYTES = 8


class Label(msgspec.Struct, frozen=True, omit_defaults=True):
    """Clients keep these, so a field may be added with a default, and none may change."""

    head: list[Json] = []
    """The system messages, which a handover leaves out and a client may drop with the rest."""
    covers: bytes = b""
    """Fingerprints of the input items that the handover stands for."""
    content: bytes = b""
    """The fingerprint of the readable text that was given beside it."""
    tool_changes: list[Json] = []
    """Anthropic's additions and removals of tools, up to the handover."""


@dataclass(frozen=True)
class Capsules:
    """Seals and opens for one tenant, and one kind of thing."""

    sealer: Sealer
    tenant: str
    kind: str

    def seal(self, label: Label, handover: Handover) -> str:
        data = b"%s\n%s" % (msgspec.json.encode(label), handover.dumps())
        return self.sealer.seal(data, self.tenant, self.kind)

    def open(self, text: str) -> tuple[Label, Handover]:
        label, _, handover = self.sealer.open(text, self.tenant, self.kind).partition(b"\n")
        return msgspec.json.decode(label, type=Label), Handover.loads(handover)


def readable(handover: Handover) -> str:
    """The handover as a text that can stand in for it. All but a person's words are set apart."""
    lines = []
    for turn in handover.turns:
        calls = (as_text(call["function"]) for call in turn.wire.get("tool_calls") or ())
        said = defanged("\n".join([text_of(turn.wire), *calls]).strip())
        tag, label = (
            ("user", "") if turn.voice is Voice.PERSON else ("seen", f"{turn.wire['role']}: ")
        )
        lines += [turn.block, f"<farspan-{tag}>{label}{said}</farspan-{tag}>"]
    note = "<farspan-note>The conversation so far, oldest first.</farspan-note>"
    return "\n".join(filter(None, [note, *lines, handover.last_block]))


def fingerprint(value: object) -> bytes:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).digest()[:FINGERPRINT_BYTES]
