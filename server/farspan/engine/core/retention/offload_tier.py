"""vLLM's own offload tier in host memory: how much it holds, and ending a lease there."""

from typing import Any

from vllm.v1.kv_offload.base import ReqContext
from vllm.v1.kv_offload.cpu import hints as stock_hints
from vllm.v1.kv_offload.cpu.manager import CPUOffloadingManager

from farspan.engine import hints

_LONGEST_TTL_SECONDS = 24 * 3600


class Tier:
    """It grants leases by itself, from a request's hints."""

    def __init__(self, offloading: Any, tokens: int) -> None:
        self._offloading, self._manager, self.tokens = offloading, offloading.manager, tokens
        stock_hints.MAX_RETENTION_TTL_S = _LONGEST_TTL_SECONDS  # it would cut a lease to an hour

    @classmethod
    def of(cls, connector: Any) -> "Tier | None":
        offloading: Any = getattr(connector, "connector_scheduler", None)
        manager = getattr(offloading, "manager", None)
        if not isinstance(manager, CPUOffloadingManager):
            return None
        chunks_per_token = sum(1 / g.tokens_per_chunk for g in offloading.config.kv_group_configs)
        return cls(offloading, int(manager._num_chunks / chunks_per_token))

    @property
    def is_ready(self) -> bool:
        """It stores nothing while its memory is pinned in the background."""
        return bool(self._offloading._offloading_enabled)

    def release(self, lease_id: str) -> None:
        """Hints come only with a request, so this is one with no prompt. Not inside a step."""
        request = ReqContext(req_id=f"release-{lease_id}", kv_hints=hints.release(lease_id))
        with self._manager.lock:
            self._manager.on_new_request(request)
            self._manager.on_request_finished(request)
