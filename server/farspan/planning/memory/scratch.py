"""The memory that farspan's kernels reserve on each GPU. Tests hold it equal to their own sizes."""

from farspan.planning.models.shape import Attention, Shape
from farspan.planning.options import Options

_HEAD_SIZES = 64, 128, 256
_PARTIAL_QUERIES = 4096
_BLOCK = 128


def scratch_bytes(shape: Shape, options: Options, dtype: str, step_tokens: int) -> int:
    """The layers use the same memory, one after another."""
    if options.kernels == "stock" or options.dcp > 1 or dtype == "float32":
        return 0
    sizes = (
        _decode(mixer, options) + _prefill(mixer, options, shape, step_tokens)
        for mixer in shape.mixers
        if isinstance(mixer, Attention)
        and mixer.head_size in _HEAD_SIZES
        and not (mixer.window or mixer.chunk)
    )
    return max(sizes, default=0)


def _decode(mixer: Attention, options: Options) -> int:
    """Shared-prefix decode's partial results and their log-sums, in float32."""
    if not options.prefix_caching or options.max_num_seqs == 1:
        return 0
    return 4 * _PARTIAL_QUERIES * (mixer.heads // options.tp) * (mixer.head_size + 1)


def _prefill(mixer: Attention, options: Options, shape: Shape, step_tokens: int) -> int:
    """Sparse prefill's 16-bit means of keys and values, and each tile's choice of blocks."""
    if options.kernels != "sparse":
        return 0
    blocks = (options.context or shape.window or 0) // _BLOCK
    tiles = min(step_tokens // _BLOCK + 2, blocks + 1)
    means = 4 * max(mixer.kv_heads // options.tp, 1) * blocks * mixer.head_size
    return means + mixer.heads // options.tp * tiles * (5 * blocks + 4)
