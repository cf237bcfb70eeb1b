"""vLLM's CPU worker, with torch operators and a KV pool sized for the window."""

from typing import Any

import torch
from vllm.logger import init_logger
from vllm.utils.cpu_resource_utils import get_allowed_cpu_list, get_memory_node_info
from vllm.utils.torch_utils import available_cpu_count
from vllm.v1.worker.cpu_worker import CPUWorker

from farspan.engine.worker.cpu.linear import pack_linear_layers
from farspan.engine.worker.cpu.operators import install_operators
from farspan.engine.worker.cpu.pool import pool_bytes

logger = init_logger(f"vllm.{__name__}")


class TorchCpuWorker(CPUWorker):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        install_operators()
        # The sampler's compiled functions would trace on first use, and fail once they have
        # seen more shapes than torch allows recompiles.
        torch.compiler.set_stance("force_eager")
        # torch counts the machine's cores, not a container's quota.
        torch.set_num_threads(min(torch.get_num_threads(), available_cpu_count()))
        super().__init__(*args, **kwargs)

    def load_model(self, *, load_dummy_weights: bool = False) -> None:
        super().load_model(load_dummy_weights=load_dummy_weights)
        pack_linear_layers(self.get_model())

    def determine_available_memory(self) -> int:
        """Size the pool without a profiling run, unless the user has sized it."""
        cache = self.cache_config
        if cache.kv_cache_memory_bytes is not None or cache.gpu_memory_utilization is not None:
            return super().determine_available_memory()
        specs = [layer.spec for layer in self.get_kv_cache_layer_configs().values()]
        size = pool_bytes(
            token_bytes=sum(spec.page_size_bytes // spec.block_size for spec in specs),
            window=self.model_config.max_model_len + 2 * cache.block_size,  # null and last pages
            free_bytes=get_memory_node_info(get_allowed_cpu_list()[0].numa_node).available_memory,
        )
        logger.info("KV pool: %.2f GiB. Set --kv-cache-memory-bytes to change it.", size / 2**30)
        return size
