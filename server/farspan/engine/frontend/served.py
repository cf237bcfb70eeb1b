"""Tells the planner how the running engine is set up, and how many KV blocks it has."""

from contextlib import suppress
from typing import Any

from vllm.platforms import current_platform

from farspan.planning.counting import TokenCounter
from farspan.planning.models.sources import Checkpoint
from farspan.planning.quantities import PlanError
from farspan.planning.served import Served
from farspan.settings import process_settings


def read_served(engine: Any) -> Served:
    """The engine reports its pool and its final window to the API server as it starts."""
    config = engine.vllm_config
    model, cache, parallel = config.model_config, config.cache_config, config.parallel_config
    drafting = config.speculative_config
    declared = getattr(model.hf_config, "quantization_config", None)
    options = {
        "context": model.max_model_len,
        "tp": parallel.tensor_parallel_size,
        "pp": parallel.pipeline_parallel_size,
        "dcp": parallel.decode_context_parallel_size,
        "dtype": str(model.dtype).removeprefix("torch."),
        "kv_dtype": cache.cache_dtype,
        "quantization": "fp8" if not declared and "fp8" in (model.quantization or "") else None,
        "block_size": cache.block_size,
        "max_num_batched_tokens": config.scheduler_config.max_num_batched_tokens,
        "in_flight_tokens": config.max_in_flight_tokens,
        "max_num_seqs": config.scheduler_config.max_num_seqs,
        "speculative_tokens": drafting.num_speculative_tokens
        if drafting and drafting.method == "mtp"
        else 0,
        "prefix_caching": cache.enable_prefix_caching,
        "hybrid_kv_cache": not config.scheduler_config.disable_hybrid_kv_cache_manager,
        "kernels": process_settings().kernels or "stock",
    }
    return Served(
        Checkpoint(model.served_model_name, model.hf_config.to_dict(), _public_location(model)),
        options,
        device=current_platform.get_device_name() if current_platform.is_cuda() else None,
        blocks=cache.num_gpu_blocks // len(engine.engine_core.core_engines),  # it sums replicas
        concurrency=cache.kv_cache_max_concurrency,
    )


def _public_location(model: Any) -> str | None:
    """A server that goes by another name does not give its model's path away."""
    return str(model.model) if model.model == model.served_model_name else None


def read_counter(engine: Any) -> TokenCounter:
    with suppress(AttributeError):
        return TokenCounter(engine.renderer.tokenizer.backend_tokenizer.to_str())
    raise PlanError("this server's tokenizer cannot count files: give their size as data_tokens")
