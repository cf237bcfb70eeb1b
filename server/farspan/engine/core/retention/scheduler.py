"""Retention inside the engine's process: leases begin as requests end."""

from typing import Any

from vllm.logger import init_logger
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.request import Request

from farspan.engine import hints
from farspan.engine.core.retention.leases import Leases
from farspan.engine.core.retention.offload_tier import Tier
from farspan.settings import Settings

logger = init_logger("vllm.farspan")


class RetainingScheduler(Scheduler):
    settings: Settings

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        settings, tier = self.settings, Tier.of(self.connector)
        shares = settings.retention_share, settings.tenant_retention_share
        self.leases = Leases(self.kv_cache_manager, tier, *shares)

    def _free_request(self, request: Request, delay_free_blocks: bool = False) -> Any:
        for hint in hints.read(request.kv_hints):
            self.leases.grant(request, hint)
        return super()._free_request(request, delay_free_blocks)


def retaining(scheduler: type, settings: Settings) -> type:
    """vLLM builds the scheduler, so the settings reach it as an attribute of its class."""
    if not issubclass(scheduler, Scheduler):
        logger.warning("No prefix is retained: %s does not extend vLLM's scheduler.", scheduler)
        return scheduler
    bases = (RetainingScheduler,) if scheduler is Scheduler else (RetainingScheduler, scheduler)
    return type(scheduler.__name__, bases, {"settings": settings})


def list_prefixes(core: Any, tenant: str) -> dict[str, Any]:
    """A utility call of the engine core, as is the next."""
    if (leases := getattr(core.scheduler, "leases", None)) is None:
        return {"data": [], "pool_share": 0.0, "pool_share_limit": 0.0}
    rows = [
        {
            "id": lease.id,
            "object": "retained_prefix",
            "prompt_cache_key": lease.hint.key,
            "tokens": lease.tokens,
            "offloaded_tokens": lease.offloaded_tokens,
            "created_at": int(lease.created_at),
            "expires_at": int(lease.expires_at),
        }
        for lease in leases.of(tenant)
    ]
    share = leases.held[tenant] / max(leases.pool_blocks, 1)
    return {"data": rows, "pool_share": share, "pool_share_limit": leases.tenant_share}


def release_prefixes(core: Any, tenant: str, lease_id: str | None) -> list[str]:
    """With no id, all of the tenant's."""
    if (leases := getattr(core.scheduler, "leases", None)) is None:
        return []
    chosen = [lease for lease in leases.of(tenant) if lease_id in (None, lease.id)]
    for lease in chosen:
        leases.release(lease)
    return [lease.id for lease in chosen]
