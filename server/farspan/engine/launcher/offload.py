"""The default size of vLLM's offload tier in host memory."""

import os
import shutil
from argparse import Namespace

import psutil
from vllm.distributed.device_communicators.shm_broadcast import SHM_PATH
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.utils.cpu_resource_utils import get_cgroup_memory_limit, get_cgroup_memory_usage

_LEAST_GIB = 4
_MOST_GIB_PER_GPU = 64
"""The tier is pinned at start-up, which takes time in proportion to its size."""


def default_gib(args: Namespace, free_bytes: int, shared_bytes: int) -> int | None:
    """Half of the free memory, for all engines together, if the other flags allow a tier."""
    hisparse = getattr(args.attention_config, "hisparse_config", None)
    remapped = "expandable_segments:True" in os.environ.get("PYTORCH_CUDA_ALLOC_CONF", "")
    if args.kv_transfer_config or hisparse or remapped or args.enable_prefix_caching is False:
        return None
    room = min(free_bytes // 2, shared_bytes * 3 // 4) // args.data_parallel_size >> 30
    gpus = args.tensor_parallel_size * args.pipeline_parallel_size
    return int(min(room, gpus * _MOST_GIB_PER_GPU)) if room >= _LEAST_GIB else None


def suits_model(args: Namespace) -> bool:
    """vLLM would refuse to start with a tier for a model that caches no prefixes."""
    model = AsyncEngineArgs.from_cli_args(args).create_model_config()
    return bool(model.runner_type == "generate" and model.is_prefix_caching_supported)


def host_memory() -> tuple[int, int]:
    """Bytes free, within a container's limit; and bytes free in /dev/shm, where the tier lies."""
    free = psutil.virtual_memory().available
    if limit := get_cgroup_memory_limit():
        free = min(free, limit - (get_cgroup_memory_usage() or 0))
    return free, shutil.disk_usage(SHM_PATH).free
