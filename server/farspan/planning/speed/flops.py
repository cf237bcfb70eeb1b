"""Floating-point operations of a prefill, with the causal mask; and the textbook's counts."""

from dataclasses import dataclass
from math import sqrt

from farspan.planning.models.shape import Attention, LatentAttention, Mixer, Recurrence, Shape

_STATE_PASSES = 3
"""Each token decays, updates and reads a recurrent state."""


@dataclass(frozen=True)
class Flops:
    linear: int
    attention: int
    total: int


@dataclass(frozen=True)
class Scheme:
    name: str
    formula: str
    operations: float
    share_of_full: float


def prefill_flops(shape: Shape, tokens: int, cached: int = 0) -> Flops:
    """Only the last token goes through the output layer."""
    linear = 2 * (shape.active_parameters * (tokens - cached) + shape.head.width * shape.head.depth)
    attention = sum(
        count * (_attention(mixer, tokens) - _attention(mixer, cached))
        for mixer, count in shape.mixers.items()
    )
    return Flops(linear, attention, linear + attention)


def _attention(mixer: Mixer, tokens: int) -> int:
    match mixer:
        case Recurrence():
            return 2 * _STATE_PASSES * mixer.heads * mixer.head_size * mixer.state_size * tokens
        case LatentAttention(top_k=None):
            return 2 * mixer.heads * (mixer.key_size + mixer.value_size) * _pairs(tokens)
        case LatentAttention():  # it attends in the latent space, and its indexer sees every token
            picked = mixer.heads * (2 * mixer.rank + mixer.rope_size) * _pairs(tokens, mixer.top_k)
            return 2 * (picked + mixer.index_heads * mixer.index_size * _pairs(tokens))
        case Attention():
            chunks, rest = divmod(tokens, mixer.chunk) if mixer.chunk else (0, tokens)
            pairs = chunks * _pairs(mixer.chunk or 0) + _pairs(rest, mixer.window)
            return 4 * mixer.heads * mixer.head_size * pairs


def _pairs(tokens: int, reach: int | None = None) -> int:
    """Query-key pairs, where each token attends to at most `reach` tokens, itself included."""
    ramp = min(tokens, reach or tokens)
    return ramp * (ramp + 1) // 2 + (tokens - ramp) * ramp


def textbook(tokens: int, width: int, window: int, devices: int) -> list[Scheme]:
    """FLOPs of one layer with no mask. Ring attention divides the work, and does not reduce it."""
    keys = (
        ("full", "n²·d", tokens),
        (f"sliding window of {window:,}", "n·w·d", min(window, tokens)),
        (f"ring, on each of {devices:,} devices", "n²·d / p", tokens / devices),
        ("sparse", "n·√n·d", sqrt(tokens)),
    )
    return [Scheme(name, text, float(tokens * n * width), n / tokens) for name, text, n in keys]
