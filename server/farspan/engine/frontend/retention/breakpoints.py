"""What a client asks of the cache, and the tap that hands it to the engine."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, Literal

from farspan.engine import hints
from farspan.engine.hints import Hint
from farspan.exchange import Exchange, current_exchange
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


def honour(engine: Any, tokens: Tokens | None) -> None:
    """`tokens` is None for a model whose prompts are never text."""
    generate = engine.generate

    def count(text: str) -> int:
        return len(tokens.encode(text, add_special_tokens=False)) if tokens else 0

    async def retaining(
        prompt: Any, sampling_params: Any, *args: Any, **kwargs: Any
    ) -> AsyncGenerator[Any, None]:
        exchange = current_exchange.get()
        wish: CacheOptions = (exchange and exchange.retention) or CacheOptions()
        if wish.breakpoints and isinstance(prompt, dict) and prompt.get("prompt_token_ids"):
            points = await asyncio.to_thread(locate, wish.breakpoints, prompt, count)
            kwargs["kv_hints"] = hints.retain(
                Hint(tenant_of(exchange), length, seconds, wish.key) for length, seconds in points
            )
        if wish.prewarm:  # vLLM cannot sample less than one token, so that one is dropped
            sampling_params = sampling_params.clone()
            sampling_params.max_tokens, sampling_params.min_tokens = 1, 0
        async with aclosing(generate(prompt, sampling_params, *args, **kwargs)) as outputs:
            async for output in outputs:
                for choice in output.outputs if wish.prewarm else ():
                    choice.text, choice.token_ids = "", []
                    choice.logprobs = choice.logprobs and []
                    if choice.finish_reason in ("stop", "length"):
                        choice.finish_reason, choice.stop_reason = wish.prewarm, None
                yield output

    engine.generate = retaining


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
