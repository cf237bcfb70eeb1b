"""A plan in words: its verdict, and what a reader must know before trusting it."""

from collections.abc import Iterator

from farspan.planning.memory.deployment import Deployment
from farspan.planning.memory.parallel import NODE_GPUS, dcp_sizes
from farspan.planning.models.shape import kind_of
from farspan.planning.models.sources import Checkpoint
from farspan.planning.quantities import GIB, size

_KERNEL_BLOCK_TOKENS = 16


def verdict(deployment: Deployment, context: int, fits: bool) -> str:
    options, gpu, stage = deployment.options, deployment.gpu, deployment.tightest_stage
    where = f"{deployment.gpus} × {gpu.name}" if gpu else "this server"
    prefix, pool = options.prefix or 0, deployment.pools[stage]
    count = deployment.running(context, prefix)
    held = f"{count:,} request{'s' * (count != 1)} of {context:,} tokens"
    held += f", sharing {prefix:,}," if prefix else ""
    if fits:
        tight = not deployment.fits(context, surely=True)
        past = context > (deployment.shape.window or context)
        how = "Fits in memory, but not in the model's window" if past else "Fits"
        doubt = " It is tight: at the high end of the overhead it would not." if tight else ""
        return f"{how}: {held} at once on {where}.{doubt}"
    if count:
        return f"Does not fit {options.users:,} users: {where} holds {held} at once."
    if not pool:
        weights = size(deployment.weights.held[stage])
        return f"Does not fit {where}: {weights} of weights on each GPU leave no room for a cache."
    needed = deployment.allocator.request_blocks(context) * deployment.block_bytes[stage]
    return (
        f"Does not fit {where}: a request of {context:,} tokens needs {size(needed)} of KV cache "
        f"on each GPU, and the pool is {size(pool)}{', less one block' * (needed <= pool)}."
    )


def caveats(checkpoint: Checkpoint | None, deployment: Deployment, context: int) -> Iterator[str]:
    shape, options, gpu = deployment.shape, deployment.options, deployment.gpu
    longest = max(
        context, options.input_tokens + options.output_tokens if options.input_tokens else 0
    )
    if shape.window and longest > shape.window:
        yield (
            f"{longest:,} tokens is past the model's window of {shape.window:,}. It needs a RoPE "
            "scaling that the model's makers support, or the answers will be nonsense."
        )
    weights = max(deployment.weights.held)
    if not weights:
        yield "Weights are not counted: give --parameters or --weights-gib."
    if gpu and options.kv_pool_gib and weights + options.kv_pool_gib * GIB > gpu.memory_gib * GIB:
        yield (
            f"The given pool and {size(weights)} of weights are more than one {gpu.name} holds. "
            "The plan takes the pool as given."
        )
    known = shape.quantization or options.quantization or options.weights_gib
    if checkpoint and checkpoint.named_as_quantized and not known:
        yield (
            "The name says that the weights are quantised, but the config does not, so they are "
            "counted at full size. Give --quantization, or the model's folder or hub id."
        )
    if (options.block_size or 0) % _KERNEL_BLOCK_TOKENS:
        yield f"vLLM's GPU kernels need --block-size to be a multiple of {_KERNEL_BLOCK_TOKENS}."
    if options.quantization not in (None, "fp8"):
        yield f"Serve a checkpoint that is already in {options.quantization}."
    if (dcp := max(dcp_sizes(shape, options.tp))) > options.dcp:
        yield f"GPUs hold copies of the same cache. --dcp {dcp} would divide it among them."
    kinds = {group[0].kind for group in deployment.allocator.groups}
    if kinds & {"window", "chunk"}:
        yield (
            f"Local layers reserve room for {deployment.in_flight_tokens:,} tokens in flight, as "
            "vLLM's log does. A request that is only decoding holds less."
        )
    if deployment.concurrency(context) > deployment.most_running:
        yield f"vLLM runs at most {deployment.most_running:,} requests at once (--max-num-seqs)."
    yield from _on_speed(checkpoint, deployment, context)


def _on_speed(checkpoint: Checkpoint | None, deployment: Deployment, context: int) -> Iterator[str]:
    shape, options, gpu = deployment.shape, deployment.options, deployment.gpu
    if not shape.complete:
        yield "FLOPs and speed need --heads and --parameters as well."
        return
    if calibration := options.calibration:
        beyond = {
            "a longer context": context > 1.25 * calibration.longest,
            "another model": not checkpoint or checkpoint.name != calibration.model,
            "batches": True,
        }
        yield (
            f"Speed is calibrated on {calibration.model}, with single requests of up to "
            f"{calibration.longest:,} tokens. It is extrapolated to "
            f"{', '.join(name for name, holds in beyond.items() if holds)}."
        )
    elif gpu is None:
        yield (
            "This server's device is not in the GPU table, so there is no speed: "
            "give --gpu or --calibration."
        )
        return
    elif untested := _unvalidated(deployment, gpu.name):
        yield f"Speed is unvalidated for {', '.join(untested)}: take it as a rough guide."
    if shape.quantization or options.quantization:
        yield "Quantised weights are given no faster prefill."
    if options.speculative_tokens:
        yield "Speculative tokens are counted in memory, and not in speed."


def _unvalidated(deployment: Deployment, gpu: str) -> list[str]:
    shape, options = deployment.shape, deployment.options
    kinds = sorted({kind_of(mixer) for mixer in shape.mixers} - {"MHA", "GQA"})
    conditions = {
        "experts": any(m.copies > 1 for layer in shape.layers for m in layer.matrices),
        "pipeline stages": options.pp > 1,
        "context parallelism": options.dcp > 1,
        "more than one node": deployment.gpus > NODE_GPUS,
        f"the {gpu}": not gpu.startswith(("A100", "H100")),
    }
    return [f"{kind} layers" for kind in kinds] + [k for k, v in conditions.items() if v]
