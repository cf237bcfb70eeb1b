"""Memory that is neither weights nor KV cache. vLLM measures it; this can only estimate it.

The sampler's, the forward pass's and the libraries' constants are fitted to vLLM 0.19 logs on
H100s. The margin is vLLM 0.36's rule. The CUDA context and the graphs are round figures.
"""

from dataclasses import dataclass

from farspan.planning.memory.kv_formats import ELEMENT_BYTES
from farspan.planning.memory.scratch import scratch_bytes
from farspan.planning.models.shape import Layer, Shape
from farspan.planning.options import Options
from farspan.planning.quantities import GIB

_SAMPLER_BYTES = 15
"""Bytes for each request in a step, times each token of the vocabulary."""
_LIBRARIES, _NCCL, _CONTEXT, _GRAPHS = 0.25 * GIB, 1.85 * GIB, 0.5 * GIB, 0.5 * GIB
_MARGIN_FLOOR, _MARGIN_SHARE = GIB, 0.75
_LOW, _HIGH = 0.7, 1.6


@dataclass(frozen=True)
class Overhead:
    activations: int
    libraries: int
    cuda_graphs: int
    kernel_scratch: int
    left_free: int
    """Left unused by `gpu_memory_utilization`, or else the CUDA context and vLLM's margin."""
    expected: int
    low: int
    high: int


def estimate_overhead(
    shape: Shape, options: Options, memory: int, step: tuple[int, int], dtype: str, samples: bool
) -> Overhead:
    """`step` is the most tokens and requests in a step. Only the last pipeline stage `samples`."""
    (tokens, requests), element = step, ELEMENT_BYTES[dtype]
    hidden = tokens * shape.hidden_size * element
    widest = max(map(_width, shape.layers)) if shape.complete and shape.head.width else 0
    forward = 3 * hidden + tokens * widest * element // options.tp
    activations = max(forward, samples * _SAMPLER_BYTES * requests * shape.head.width + hidden)
    libraries = _LIBRARIES + _NCCL * (options.tp > 1)
    graphs = _GRAPHS * options.cuda_graphs
    scratch = scratch_bytes(shape, options, dtype, tokens)
    withheld = memory * (1 - (options.gpu_memory_utilization or 1))

    def left_free(scale: float) -> float:
        return max(withheld, _CONTEXT + max(_MARGIN_FLOOR, _MARGIN_SHARE * scale * activations))

    def total(scale: float) -> int:
        return int(scale * (activations + libraries + graphs) + scratch + left_free(scale))

    parts = activations, libraries, graphs, scratch, left_free(1), *map(total, (1, _LOW, _HIGH))
    return Overhead(*map(int, parts))


def _width(layer: Layer) -> int:
    """Elements for each token at an MLP's widest: the gate's, the input's and their product."""
    return 3 * sum(m.width * m.active for m in layer.matrices if m.name.endswith("up_proj"))
