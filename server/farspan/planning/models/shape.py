"""What a model is made of, as far as memory and time depend on it."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True)
class Attention:
    """MHA, MQA or GQA: over all tokens, a sliding window or the current chunk."""

    heads: int
    kv_heads: int
    head_size: int
    window: int | None = None
    chunk: int | None = None
    borrows_cache: bool = False


@dataclass(frozen=True)
class LatentAttention:
    """MLA. With `top_k` it is sparse, and a layer with an `index_size` picks the tokens."""

    heads: int
    rank: int
    rope_size: int
    key_size: int
    value_size: int
    top_k: int | None = None
    index_heads: int = 0
    index_size: int = 0


@dataclass(frozen=True)
class Recurrence:
    """Mamba-2 or a gated delta net: a state of fixed size in place of a cache."""

    heads: int
    head_size: int
    state_size: int
    groups: int
    conv_steps: int
    state_dtype: str | None = None
    """None means the model's dtype."""
    checkpoint_tokens: int = 1
    """The kernel can save a state only at multiples of this."""


Mixer = Attention | LatentAttention | Recurrence


@dataclass(frozen=True)
class Matrix:
    """A weight of `width` x `depth`. Tensor parallelism divides the width."""

    name: str
    width: int
    depth: int
    most_shards: int | None = None
    copies: int = 1
    active: int = 1
    """How many of the copies, which are experts, one token goes through."""
    quantizable: bool = True
    bits: float | None = None
    """Bits for each weight, scales included. None means the model's dtype."""


@dataclass(frozen=True)
class Layer:
    mixer: Mixer | None
    matrices: tuple[Matrix, ...]


@dataclass(frozen=True)
class Shape:
    architecture: str
    layers: tuple[Layer, ...]
    hidden_size: int
    head: Matrix
    """The output layer. The input embedding is as large, and is the same tensor if `tied`."""
    tied: bool = False
    window: int | None = None
    dtype: str = "bfloat16"
    kv_dtype: str | None = None
    """What the checkpoint declares."""
    quantization: str | None = None
    draft_layers: tuple[Layer, ...] = ()
    other_parameters: int = 0
    """Media encoders and lookup tables: they take memory, and no time for a text token."""
    rope_elements: int = 0
    complete: bool = True
    """False for bare numbers that say too little to count FLOPs."""

    @cached_property
    def mixers(self) -> Counter[Mixer]:
        return Counter(layer.mixer for layer in self.layers if layer.mixer)

    @cached_property
    def parameters(self) -> int:
        inner = sum(m.width * m.depth * m.copies for layer in self.layers for m in layer.matrices)
        return inner + self.head.width * self.head.depth * (2 - self.tied) + self.other_parameters

    @cached_property
    def active_parameters(self) -> int:
        """The parameters that each token is multiplied by. Both embeddings are left out."""
        return sum(m.width * m.depth * m.active for layer in self.layers for m in layer.matrices)


def kind_of(mixer: Mixer) -> str:
    match mixer:
        case Recurrence():
            return "recurrent"
        case LatentAttention():
            return "sparse MLA" if mixer.top_k else "MLA"
        case Attention(window=None, chunk=None):
            return "MHA" if mixer.heads == mixer.kv_heads else "GQA"
        case Attention():
            return "sliding window" if mixer.window else "chunked"
