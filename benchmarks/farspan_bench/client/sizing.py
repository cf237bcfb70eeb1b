"""Warms a server up, and learns from its replies how to make a prompt of a given length."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import isclose

from farspan.errors import FarspanError
from farspan.planning import PlanError, open_counter
from farspan_bench.client.chat import chat, user
from farspan_bench.client.endpoint import Endpoint
from farspan_bench.inputs.prose import Count, Prose

_GREETING = "Hello."
_SAMPLE_BYTES, _SAMPLE_PIECES, _WARM_UP_TOKENS = 4000, 16, 4
_UNKNOWN_FRAME = 64
_LEAST_ROOM = 32


@dataclass(frozen=True)
class Sizes:
    prose: Prose
    frame: int
    """What the chat template adds to one message."""
    estimated: bool

    def room(self, length: int, answer_tokens: int) -> int:
        """The text that a request of `length` tokens holds, less a margin for miscounting."""
        room = int((length - answer_tokens - self.frame) * (0.85 if self.estimated else 0.99)) - 8
        if room < _LEAST_ROOM:
            raise FarspanError(
                f"a length of {length:,} leaves no room for text beside the template's "
                f"{self.frame:,} tokens and the answer's {answer_tokens:,}: raise --lengths"
            )
        return room

    @property
    def notes(self) -> list[str]:
        remedy = "Give --tokenizer for exact ones."
        return [f"Lengths are estimated from the server's usage. {remedy}"] * self.estimated


def warm_up(endpoint: Endpoint, text: str, *, named_tokenizer: bool) -> Sizes:
    """Count with the model's tokenizer if it loads and agrees with the server, else estimate."""
    count = _counter(endpoint.source, named_tokenizer)
    sample = _sample(text, min(_SAMPLE_BYTES, endpoint.window // 2))
    bare, full = (_prompt_tokens(endpoint, prompt) for prompt in (_GREETING, _GREETING + sample))
    if bare is None or full is None or full <= bare:
        if count is None:
            raise FarspanError(f"{endpoint.server.url} does not count tokens: give --tokenizer")
        return Sizes(Prose(text, count), _UNKNOWN_FRAME, estimated=False)
    if count and isclose(count(sample), full - bare, rel_tol=0.02, abs_tol=3):
        return Sizes(Prose(text, count), bare, estimated=False)
    if count and named_tokenizer:
        raise FarspanError(
            f"--tokenizer {endpoint.source} counts {count(sample):,.0f} tokens where the server "
            f"counts {full - bare:,}: name the server's own, or none"
        )
    rate = (full - bare) / len(sample.encode())
    return Sizes(Prose(text, lambda piece: len(piece.encode()) * rate), bare, estimated=True)


def doubling(shortest: int, longest: int) -> Sequence[int]:
    """Powers of two from `shortest`, and then `longest` itself."""
    lengths = (shortest << n for n in range(longest.bit_length()))
    return [*(length for length in lengths if length * 1.25 <= longest), longest]


def _counter(source: str, named: bool) -> Count | None:
    with suppress(*() if named else (PlanError,)):
        return open_counter(source)
    return None


def _sample(text: str, most_bytes: int) -> str:
    """Pieces from all over the text. A token is at least a byte, so this bounds its tokens too."""
    data, size = text.encode(), most_bytes // _SAMPLE_PIECES - 1
    starts = (len(data) * n // _SAMPLE_PIECES for n in range(_SAMPLE_PIECES))
    return "".join(f" {data[start : start + size].decode(errors='ignore')}" for start in starts)


def _prompt_tokens(endpoint: Endpoint, prompt: str) -> int | None:
    reply = chat(endpoint, user(prompt), _WARM_UP_TOKENS)
    if reply.error:
        raise FarspanError(f"{endpoint.server.url} failed the warm-up request: {reply.error!r}")
    return reply.prompt_tokens
