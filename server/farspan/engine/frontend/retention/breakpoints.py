"""What a client asks of the cache, and where in the prompt each prefix ends."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from vllm.v1.kv_hints import KvHintsEnvelope

from farspan.engine import hints
from farspan.engine.hints import Hint
from farspan.exchange import Exchange
from farspan.tokens.encoding import Tokens

_ANCHOR_CHARS = 256


@dataclass(frozen=True)
class Breakpoint:
    seconds: int
    text: str | None = None
    """The text that ends the prefix. With none, the prefix is the whole prompt."""


@dataclass(frozen=True)
class CacheOptions:
    breakpoints: tuple[Breakpoint, ...] = ()
    key: str | None = None
    prewarm: Literal["stop", "length"] | None = None
    """Set if no answer is wanted, to the finish reason that the protocol then gives."""


def tenant_of(exchange: Exchange | None) -> str:
    return exchange.tenant.salt() if exchange and exchange.tenant else ""


async def hints_for(
    options: CacheOptions, prompt: Any, exchange: Exchange | None, tokens: Tokens | None
) -> KvHintsEnvelope | None:
    """The hints that have the engine core retain each breakpoint's prefix."""
    if not (options.breakpoints and isinstance(prompt, dict) and prompt.get("prompt_token_ids")):
        return None

    def count(text: str) -> int:
        return len(tokens.encode(text, add_special_tokens=False)) if tokens else 0

    points = await asyncio.to_thread(locate, options.breakpoints, prompt, count)
    return hints.retain(
        Hint(tenant_of(exchange), length, seconds, options.key) for length, seconds in points
    )


def locate(
    breakpoints: tuple[Breakpoint, ...], prompt: dict[str, Any], count: Callable[[str], int]
) -> list[tuple[int, int]]:
    """Each breakpoint's tokens and seconds. One that cannot be found covers the whole prompt."""
    text, total = prompt.get("prompt") or "", len(prompt["prompt_token_ids"])
    located = []
    for point in breakpoints:
        # Templates trim blocks, and compaction may have changed this one's middle.
        anchor = (point.text or "").strip()[-_ANCHOR_CHARS:]
        end = text.rfind(anchor) + len(anchor) if anchor and anchor in text else len(text)
        # The shorter side is counted, unless media may take tokens that the text does not show.
        from_start = end < len(text) // 2 and prompt.get("type") == "token"
        length = (from_start and count(text[:end])) or total - count(text[end:])
        located.append((max(length, 0), point.seconds))
    return located
