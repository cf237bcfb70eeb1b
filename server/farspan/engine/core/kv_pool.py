"""Counts KV blocks by state. vLLM's own gauge reports a pool full of cached prefixes as empty."""

from typing import Any


def count_blocks(core: Any) -> dict[str, int]:
    pool, held = core.scheduler.kv_cache_manager.block_pool, 0
    if leases := getattr(core.scheduler, "leases", None):
        leases.sweep()
        held = leases.held.total()
    unused = pool.free_block_queue.get_all_free_blocks()
    retained = len(getattr(pool.free_block_queue, "aside", ()))  # held, and in no request
    free = sum(block.block_hash is None for block in unused)
    usable = pool.num_gpu_blocks - 1  # block 0 is the null block
    states = {"active": usable - len(unused), "retained": retained, "free": free}
    return states | {"idle": len(unused) - retained - free, "held": held}
