"""When a plan does not fit: the smallest change of each kind that would."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from farspan.planning.gpus import Gpu
from farspan.planning.memory.deployment import Deployment
from farspan.planning.memory.kv_formats import ELEMENT_BYTES
from farspan.planning.memory.parallel import NODE_GPUS, dcp_sizes, tp_sizes
from farspan.planning.models.sources import Checkpoint
from farspan.planning.report.command import serve_command

MOST_GPUS, _SIZE_UP = 128, 1.25
_FP8_KV = {"kv_dtype": "fp8"}
Change = dict[str, Any]


@dataclass(frozen=True)
class Remedy:
    summary: str
    options: dict[str, Any]
    """What to change. A plan with these fits."""
    max_concurrency: float
    command: str


def find_remedies(
    checkpoint: Checkpoint | None, now: Deployment, context: int, table: Sequence[Gpu]
) -> list[Remedy]:
    options = now.options

    def first_that_fits(candidates: Sequence[tuple[str, Change]]) -> Remedy | None:
        for summary, change in candidates:
            gpu = next((gpu for gpu in table if gpu.name == change.get("gpu")), now.gpu)
            tried = Deployment(now.shape, gpu, options.changed(**change))
            if tried.fits(tokens := change.get("context", context)):
                summary += "" if tried.fits(tokens, surely=True) else " (tight)"
                command = serve_command(checkpoint, tried, tokens)
                return Remedy(summary, change, tried.concurrency(tokens), command)
        return None

    found = [remedy for kind in _kinds(now, table) if (remedy := first_that_fits(kind))]
    more = first_that_fits(list(_more_gpus(now)))
    found += [more] if more else []
    if now.gpu and now.kv_dtype in ELEMENT_BYTES and all(r.options != _FP8_KV for r in found):
        most = more.options["tp"] * more.options["pp"] - 1 if more else MOST_GPUS
        mixed = [
            (f"{text}, with fp8 KV", change | _FP8_KV) for text, change in _more_gpus(now, most)
        ]
        found += filter(None, [first_that_fits(mixed)])
    return found


def _kinds(now: Deployment, table: Sequence[Gpu]) -> Iterator[list[tuple[str, Change]]]:
    options = now.options
    if now.gpu and now.kv_dtype in ELEMENT_BYTES:
        yield [("fp8 KV cache", dict(_FP8_KV))]
    sizes = [dcp for dcp in dcp_sizes(now.shape, options.tp) if dcp > options.dcp]
    yield [(f"context parallelism of {dcp}, on the same GPUs", {"dcp": dcp}) for dcp in sizes]
    # Sized for the high end of the overhead: a window that only just fits may not start.
    sure, likely = (
        now.allocator.longest((n - 1) // options.users) for n in (now.block_range[0], now.blocks)
    )
    if shorter := min(sure or likely, now.shape.window or likely):
        change = {"context": shorter} | ({"prefix": 0} if (options.prefix or 0) >= shorter else {})
        yield [(f"a window of {shorter:,} tokens", change)]
    if now.gpu is None or options.kv_pool_gib:
        return
    if not (now.shape.quantization or options.quantization or options.weights_gib):
        yield [("fp8 weights", {"quantization": "fp8"})]
    larger = sorted(
        (g for g in table if g.memory_gib > _SIZE_UP * now.gpu.memory_gib),
        key=lambda g: (g.memory_gib, -g.tflops),
    )
    yield [(f"{now.gpus} × {gpu.name}", {"gpu": gpu.name}) for gpu in larger]


def _more_gpus(now: Deployment, most: int = MOST_GPUS) -> Iterator[tuple[str, Change]]:
    """Try the GPU counts that can be rented: tensor parallel in a node, pipeline across nodes."""
    if now.gpu is None:
        return
    sizes = tp_sizes(now.shape, NODE_GPUS)
    for count in (2, 4, 8, 16, 24, 32, 48, 64, 96, 128):
        tp = max(size for size in sizes if count % size == 0 and size & (size - 1) == 0)
        if not now.gpus < count <= most or count // tp > len(now.shape.layers):
            continue
        for dcp in dcp_sizes(now.shape, tp):
            yield f"{count} × {now.gpu.name}", {"tp": tp, "pp": count // tp, "dcp": dcp}
