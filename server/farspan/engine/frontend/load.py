"""How busy the engine is, from what the API server already knows."""

from typing import Any

OWN_REQUEST = "farspan-background-"


class Load:
    def __init__(self, engine: Any, on_cpu: bool) -> None:
        self.engine = engine
        cache = engine.vllm_config.cache_config
        self.window: int = engine.model_config.max_model_len
        self.caches: bool = cache.enable_prefix_caching
        self.block_tokens: int = cache.block_size
        self.slice_tokens = 256 if on_cpu else 2048
        """A prefill that others can wait out."""
        self._pool_tokens = cache.kv_cache_size_tokens or cache.num_gpu_blocks * cache.block_size
        self.seats: int = engine.vllm_config.scheduler_config.max_num_seqs
        self._usage = 0.0
        update = engine.output_processor.update_scheduler_stats

        def note(stats: Any) -> None:
            if stats is not None:
                self._usage = stats.kv_cache_usage
            update(stats)

        engine.output_processor.update_scheduler_stats = note

    def is_awaited(self) -> bool:
        """Whether any client is waiting for its first token."""
        states = self.engine.output_processor.request_states.values()
        return any(
            s.is_prefilling and not s.external_req_id.startswith(OWN_REQUEST) for s in states
        )

    def has_room(self, tokens: int) -> bool:
        busy = self._usage * self.engine.output_processor.has_unfinished_requests()
        return bool(tokens <= self._pool_tokens * (1 - busy))
