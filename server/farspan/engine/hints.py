"""Carries retention to the engine core, as the KV hint that vLLM's offload tier obeys too."""

import uuid
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

from vllm.v1.kv_hints import KvHintAction, KvHintsEnvelope
from vllm.v1.kv_offload.cpu.hints import (
    KV_HINTS_PROTOCOL_VERSION,
    RELEASE_ACTION_TYPE,
    RETAIN_ACTION_TYPE,
    SUPPORTED_ACTION_MAJOR_VERSION,
)


@dataclass(frozen=True)
class Hint:
    """Keep a prompt's first `tokens`. The offload tier reads only `lease_id` and `ttl_s`."""

    tenant: str
    tokens: int
    ttl_s: float
    key: str | None = None
    lease_id: str = field(default_factory=lambda: f"prefix_{uuid.uuid4().hex}")


def retain(hints: Iterable[Hint]) -> KvHintsEnvelope:
    return _envelope(RETAIN_ACTION_TYPE, map(asdict, hints))


def release(lease_id: str) -> KvHintsEnvelope:
    return _envelope(RELEASE_ACTION_TYPE, [{"lease_id": lease_id}])


def read(envelope: KvHintsEnvelope | None) -> list[Hint]:
    """Ours among a request's hints, the shortest prefix first."""
    payloads = (action.payload for action in envelope.actions) if envelope else ()
    hints = (Hint(**payload) for payload in payloads if "tenant" in payload)
    return sorted(hints, key=lambda hint: hint.tokens)


def _envelope(kind: str, payloads: Iterable[dict[str, Any]]) -> KvHintsEnvelope:
    actions = [
        KvHintAction(str(number), kind, SUPPORTED_ACTION_MAJOR_VERSION, payload)
        for number, payload in enumerate(payloads)
    ]
    return KvHintsEnvelope(KV_HINTS_PROTOCOL_VERSION, uuid.uuid4().hex, actions)
