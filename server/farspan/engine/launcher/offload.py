"""Gives vLLM's offload tier in host memory a default size, where a tier helps and cannot harm."""

import os
from argparse import Namespace
from contextlib import suppress

from vllm import envs
from vllm.config import KVTransferConfig
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.platforms import current_platform

from farspan.engine.launcher import host_memory
from farspan.engine.launcher.relaunch import spans_machines
from farspan.planning.gpus import Gpu
from farspan.planning.memory.deployment import Deployment
from farspan.planning.models.reader import read_shape
from farspan.planning.options import Options
from farspan.planning.quantities import GIB, PlanError
from farspan.settings import Settings

_POOLS = 2
"""Half of the tier may be leased by default, and that half should hold a whole pool."""


class NoTier(Exception):
    """Its message says why."""


def size_tier(args: Namespace, settings: Settings) -> tuple[bool, str]:
    """Set the size unless the user has. Returns whether the tier is ours, and a line to log."""
    if args.kv_offloading_size is not None or args.kv_transfer_config:
        args.kv_offloading_size = args.kv_offloading_size or None  # vLLM has no value for "off"
        if not args.kv_offloading_size:
            return False, "No default offload tier: a flag of yours decides."
        with suppress(OSError), host_memory.room():
            host_memory.claim(int(args.kv_offloading_size * GIB) * args.data_parallel_size)
        return False, f"The offload tier has the {args.kv_offloading_size:g} GiB that you gave."
    try:
        _check_setup(args, settings)
        args.kv_offloading_size = _claim(_pool_bytes(args), args.data_parallel_size) / GIB
    except NoTier as why:
        return False, f"No offload tier: {why}. See --kv-offloading-size."
    return True, (
        f"{args.kv_offloading_size:.4g} GiB of host memory will hold prefixes that leave the GPU. "
        "--kv-offloading-size 0 turns that off."
    )


def pin_in_background(args: Namespace) -> None:
    """The server then listens at once, and offloads when the tier's memory is ready."""
    # With a connector or a role here, vLLM would accept raw embeddings from clients.
    args.kv_transfer_config = KVTransferConfig(kv_connector_extra_config={"async_init": True})


def _check_setup(args: Namespace, settings: Settings) -> None:
    allocator = os.environ.get("PYTORCH_CUDA_ALLOC_CONF", "")
    obstacles = {
        f"the server did not start with one ({settings.tier_fault})": settings.tier_fault,
        "retention is off": not settings.retention_share,
        "prefix caching is off": args.enable_prefix_caching is False,
        "vLLM refuses one with --use-replayssm": args.use_replayssm,
        "vLLM refuses one with expandable_segments": "expandable_segments:True" in allocator,
        "HiSparse has its own": getattr(args.attention_config, "hisparse_config", None),
        "another offload backend was chosen": (
            args.kv_offloading_backend != "native" or envs.VLLM_USE_SIMPLE_KV_OFFLOAD
        ),
        "it cannot be sized under prefill context parallelism": (
            args.prefill_context_parallel_size > 1
        ),
        "it could not be undone on several machines or API servers": (
            spans_machines(args) or args.api_server_count != 1
        ),
    }
    if why := next((why for why, holds in obstacles.items() if holds), None):
        raise NoTier(why)


def _pool_bytes(args: Namespace) -> int:
    """One engine's KV pool, as the planner expects it. vLLM needs the tier's size before it knows.

    The models that vLLM refuses or slows down with a tier are ones that the planner does not know.
    """
    model = AsyncEngineArgs.from_cli_args(args).create_model_config()
    if model.runner_type != "generate" or not model.is_prefix_caching_supported:
        raise NoTier("the model caches no prefixes")
    config = model.hf_config.to_dict()
    quantized_here = "fp8" in (model.quantization or "") and not config.get("quantization_config")
    try:
        options = Options(
            tp=args.tensor_parallel_size,
            pp=args.pipeline_parallel_size,
            quantization="fp8" if quantized_here else None,
            gpu_memory_utilization=args.gpu_memory_utilization,
            kv_pool_gib=args.kv_cache_memory_bytes / GIB if args.kv_cache_memory_bytes else None,
        )
        deployment = Deployment(read_shape(config), _gpu(), options)
    except PlanError:
        raise NoTier("the planner cannot size this model's KV pool") from None
    if not (pool := sum(deployment.pools) * options.tp):
        raise NoTier("the planner finds no room for a KV pool")
    return pool


def _gpu() -> Gpu:
    """By NVML. Only its memory matters here."""
    try:
        name, memory = (
            current_platform.get_device_name(),
            current_platform.get_device_total_memory(),
        )
    except Exception as error:  # as in a MIG slice, where vLLM starts all the same
        raise NoTier(f"the GPU's memory cannot be read ({error})") from None
    return Gpu(name=name, memory_gib=memory / GIB, tflops=1, bandwidth_gbs=1)


def _claim(pool: int, engines: int) -> int:
    """The tier copies all that the pool computes, so a smaller one holds little that it lacks."""
    try:
        with host_memory.room() as room:
            if (size := min(room // engines, _POOLS * pool)) < pool:
                raise NoTier(
                    f"it needs the KV pool's {engines * pool / GIB:.1f} GiB, and host memory and "
                    f"/dev/shm have {room / GIB:.1f} GiB to spare"
                )
            host_memory.claim(size * engines)
    except OSError as error:
        raise NoTier(f"/dev/shm cannot be used ({error})") from None
    return size
