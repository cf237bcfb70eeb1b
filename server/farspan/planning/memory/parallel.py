"""Which parallel sizes vLLM accepts for a model, and which layers each pipeline stage gets."""

from itertools import accumulate, pairwise

from farspan.planning.models.shape import Attention, LatentAttention, Mixer, Recurrence, Shape
from farspan.planning.quantities import PlanError

NODE_GPUS = 8


def stages(layers: int, pp: int) -> list[range]:
    """Layers that are left over go to the stages before the last, which has the output layer."""
    each, over = divmod(layers, pp)
    sizes = (each + (pp - 1 - over <= stage < pp - 1) for stage in range(pp))
    return [range(*bounds) for bounds in pairwise(accumulate(sizes, initial=0))]


def tp_sizes(shape: Shape, most: int = 128) -> list[int]:
    return [
        tp for tp in range(1, most + 1) if not any(_tp_fault(m, tp, shape) for m in shape.mixers)
    ]


def dcp_sizes(shape: Shape, tp: int) -> list[int]:
    """Context parallelism puts to use the GPUs that would hold copies of one KV head."""
    return [
        dcp
        for dcp in range(1, tp + 1)
        if dcp == 1 or (tp % dcp == 0 and all(_shards_tokens(m, tp, dcp) for m in shape.mixers))
    ]


def check_parallel(shape: Shape, tp: int, pp: int, dcp: int) -> None:
    if fault := next(filter(None, (_tp_fault(m, tp, shape) for m in shape.mixers)), None):
        raise PlanError(
            f"--tp {tp} does not divide the model's {fault}: use {_either(tp_sizes(shape))}"
        )
    if pp > len(shape.layers):
        raise PlanError(f"--pp {pp} is more than the model's {len(shape.layers)} layers: use fewer")
    if dcp not in (sizes := dcp_sizes(shape, tp)):
        raise PlanError(
            f"--dcp {dcp} does not go with this model at --tp {tp}: use {_either(sizes)}. It must "
            "divide the number of GPUs that hold copies of a KV head, and no layer may be windowed"
        )


def _tp_fault(mixer: Mixer, tp: int, shape: Shape) -> str | None:
    heads_known = shape.complete or (isinstance(mixer, Attention) and mixer.heads > mixer.kv_heads)
    if mixer.heads % tp and heads_known:
        return (
            f"{mixer.heads} {'recurrent' if isinstance(mixer, Recurrence) else 'attention'} heads"
        )
    if isinstance(mixer, Attention) and mixer.kv_heads % tp and tp % mixer.kv_heads:
        return f"{mixer.kv_heads} KV heads"
    if isinstance(mixer, Recurrence) and mixer.groups % tp and mixer.groups > 1:
        return f"{mixer.groups} recurrent groups"
    return None


def _shards_tokens(mixer: Mixer, tp: int, dcp: int) -> bool:
    if isinstance(mixer, LatentAttention | Recurrence):
        return True
    local = mixer.window or mixer.chunk
    return not local and tp > mixer.kv_heads and tp // mixer.kv_heads % dcp == 0


def _either(sizes: list[int]) -> str:
    *first, last = map(str, sizes)
    return f"{', '.join(first)} or {last}" if first else last
