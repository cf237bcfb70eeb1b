"""Reads a deployment's figures into the parts of a plan."""

from collections import Counter, defaultdict

from farspan.planning.memory.deployment import Deployment
from farspan.planning.models.shape import Attention, kind_of
from farspan.planning.models.sources import Checkpoint
from farspan.planning.quantities import GIB
from farspan.planning.report import result
from farspan.planning.speed.flops import textbook
from farspan.planning.speed.timing import Timing

_NEW_TOKENS, _TEXTBOOK_WINDOW = 1024, 4096


def usual_prefix(context: int) -> int:
    """A document that all requests share, followed by a question of their own."""
    return context - min(_NEW_TOKENS, (context + 1) // 2)


def point(deployment: Deployment, timing: Timing | None, context: int, prefix: int) -> result.Point:
    shape, options, speed = deployment.shape, deployment.options, None
    if timing:
        batch = options.users
        if batch == 1:
            batch = max(1, min(deployment.running(context), deployment.most_running))
        speed = result.Speed(
            cold_seconds=timing.first_token(context),
            warm_seconds=timing.first_token(context, prefix),
            tokens_per_second=1 / timing.step(context, 1),
            batch=batch,
            batch_tokens_per_second=1 / timing.step(context, batch),
        )
    windows = (m.window for m in shape.mixers if isinstance(m, Attention) and m.window)
    window = options.window or next(windows, _TEXTBOOK_WINDOW)
    return result.Point(
        context=context,
        kv_bytes_per_request=deployment.request_bytes(context),
        max_concurrency=deployment.concurrency(context),
        shared_concurrency=deployment.shared_concurrency(context, prefix),
        speed=speed,
        textbook=textbook(context, shape.hidden_size, window, options.ring_devices),
    )


def curve(deployment: Deployment, timing: Timing | None, here: result.Point) -> list[result.Point]:
    """Powers of two from 1K to 1M, or further to reach the plan's own context."""
    lengths = {2**n for n in range(10, max(21, here.context.bit_length()))} - {here.context}
    others = (point(deployment, timing, length, usual_prefix(length)) for length in lengths)
    return sorted([here, *others], key=lambda point: point.context)


def model(checkpoint: Checkpoint | None, deployment: Deployment) -> result.Model:
    shape = deployment.shape
    kinds = Counter(kind_of(layer.mixer) if layer.mixer else "MLP only" for layer in shape.layers)
    if checkpoint is None and not deployment.options.heads:
        kinds = Counter(attention=len(shape.layers))
    return result.Model(
        name=checkpoint.name if checkpoint else shape.architecture,
        architecture=shape.architecture,
        layers=dict(kinds),
        parameters=shape.parameters,
        window=shape.window,
        dtype=deployment.dtype,
        quantization=deployment.options.quantization or shape.quantization,
    )


def memory(deployment: Deployment, pool_source: str) -> result.Memory:
    stage, gpu = deployment.tightest_stage, deployment.gpu
    return result.Memory(
        total_bytes=int(gpu.memory_gib * GIB) if gpu else None,
        weights_bytes=deployment.weights.held[stage],
        overhead=deployment.overheads[stage],
        pool_bytes=deployment.pools[stage],
        pool_source=pool_source,
        blocks=deployment.blocks,
        block_bytes=deployment.block_bytes[stage],
        kv_dtype=deployment.kv_dtype,
        in_flight_tokens=deployment.in_flight_tokens,
    )


def shares(deployment: Deployment, context: int) -> list[result.Share]:
    allocator, by_kind = deployment.allocator, defaultdict(list)
    widest = max(map(len, allocator.groups))
    for group in allocator.groups:
        by_kind[group[0].kind, group[0].block_tokens].append(group)
    rows = []
    for (kind, block_tokens), groups in by_kind.items():
        blocks = sum(allocator.group_blocks(group, context) for group in groups)
        layers = len({cache.layer for group in groups for cache in group})
        padding = sum(widest - len(group) for group in groups)
        size = blocks * max(deployment.block_bytes)
        rows.append(result.Share(kind, layers, padding, block_tokens, blocks, size))
    return rows


def capacity(deployment: Deployment, here: result.Point, prefix: int) -> result.Capacity:
    least, most = deployment.block_range
    each = deployment.allocator.request_blocks(here.context)
    running = deployment.running(here.context, deployment.options.prefix or 0)
    return result.Capacity(
        concurrency_range=(least / each, most / each),
        running=min(running, deployment.most_running),
        prefix=prefix,
        shared_concurrency=here.shared_concurrency,
        longest_context=deployment.longest_context,
        kv_tokens=int(here.max_concurrency * here.context),
    )
