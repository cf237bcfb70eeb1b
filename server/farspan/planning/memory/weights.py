"""Bytes of weights on each GPU."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from farspan.planning.memory.kv_formats import ELEMENT_BYTES
from farspan.planning.models.quantization import BITS
from farspan.planning.models.shape import Layer, Matrix, Shape
from farspan.planning.options import Options
from farspan.planning.quantities import GIB, ceil_div, round_up


@dataclass(frozen=True)
class Weights:
    held: tuple[int, ...]
    """Bytes held by one GPU of each pipeline stage."""
    multiplied: dict[float, float]
    """Bytes over all stages, keyed by the share of tokens that use them: 1 except for experts."""

    def read(self, batch: int) -> float:
        """Bytes read in a step. More tokens reach more experts, assuming even routing."""
        return sum(size * (1 - (1 - share) ** batch) for share, size in self.multiplied.items())


def weigh(shape: Shape, stages: Sequence[Sequence[Layer]], options: Options, dtype: str) -> Weights:
    element, tp = ELEMENT_BYTES[dtype], options.tp
    forced = BITS.get(options.quantization or "")
    head = _shard_bytes(shape.head, shape.head.bits or 8 * element, tp)
    embedding = _shard_bytes(shape.head, 8 * element, tp)
    multiplied, held = {1.0: head}, []
    for layers in stages:
        total = (shape.other_parameters / tp + shape.rope_elements) * element
        for matrix, count in Counter(m for layer in layers for m in layer.matrices).items():
            bits = (forced if matrix.quantizable else None) or matrix.bits or 8 * element
            size, share = count * _shard_bytes(matrix, bits, tp), matrix.active / matrix.copies
            multiplied[share] = multiplied.get(share, 0) + size
            total += size
        held.append(total)
    held[0] += embedding
    held[-1] += 0 if shape.tied and len(stages) == 1 else head

    if options.weights_gib:
        given, counted = options.weights_gib * GIB / tp, sum(held)
        multiplied = {share: size * given / (counted or 1) for share, size in multiplied.items()}
        held = [given * size / counted if counted else given / len(held) for size in held]
    return Weights(tuple(map(int, held)), multiplied)


def _shard_bytes(matrix: Matrix, bits: float, tp: int) -> float:
    width, depth = ceil_div(matrix.width, min(tp, matrix.most_shards or tp)), matrix.depth
    if bits == BITS["mxfp4"] and matrix.copies > 1 and (width % 128 or depth % 256):
        width, depth = round_up(width, 128), round_up(depth, 256)  # as the Marlin kernel pads them
    return width * depth * matrix.copies * bits / 8
