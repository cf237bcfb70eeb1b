"""Which prefixes are retained, for whom and until when, and which gives way first."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from vllm.v1.core.kv_cache_manager import KVCacheManager
from vllm.v1.core.kv_cache_utils import KVCacheBlock
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.request import Request

from farspan.engine.core.retention.free_blocks import FreeBlocks
from farspan.engine.core.retention.offload_tier import Tier
from farspan.engine.hints import Hint

MOST_PER_TENANT = 256
_SWEEP_SECONDS = 1


@dataclass(eq=False)
class Lease:
    id: str
    hint: Hint
    """The latest that renewed it."""
    created_at: float
    expires_at: float
    end: tuple[int, bytes]
    """The place and the hash of the prefix's last block, which stand for all of it."""
    blocks: list[KVCacheBlock] = field(default_factory=list)
    seal: bytes | None = None
    """The hash that `blocks[-1]` has for as long as vLLM has not dropped its contents."""
    tokens: int = 0
    """How much of the prefix those blocks serve."""
    offloaded_tokens: int = 0


class Leases:
    """The tenant who holds most gives way first, with the lease that has least time left."""

    def __init__(
        self, cache: KVCacheManager, tier: Tier | None, share: float, tenant_share: float | None
    ) -> None:
        self._cache, self._tier = cache, tier
        self._free = FreeBlocks.adopt(cache.block_pool, self._make_room)
        self._share = share
        self.tenant_share = share if tenant_share is None else min(share, tenant_share)
        self.pool_blocks = cache.block_pool.num_gpu_blocks - 1  # block 0 is the null block
        self.held = Counter[str]()
        """Blocks by tenant. Salts keep tenants from sharing any."""
        self._leases = defaultdict[str, list[Lease]](list)
        self._swept_at = 0.0
        # With sliding windows or recurrent state, the start of a prefix is no use without its end.
        first, *others = cache.coordinator.single_type_managers or [None]
        self._divisible = type(first) is FullAttentionManager and not others

    def of(self, tenant: str) -> list[Lease]:
        self.sweep()
        return list(self._leases.get(tenant, ()))

    def grant(self, request: Request, hint: Hint) -> None:
        """Call it as the request ends, while it still has its blocks."""
        computed = min(request.num_computed_tokens, request.num_prompt_tokens)
        place = min(hint.tokens, computed) // self._cache.block_pool.hash_block_size - 1
        if not 0 <= place < len(request.block_hashes):
            return self._release_offloaded(hint.lease_id)
        now, end = time.time(), (place, request.block_hashes[place])
        lease = Lease(hint.lease_id, hint, now, now + hint.ttl_s, end)
        lease.offloaded_tokens = computed if self._tier and self._tier.is_ready else 0
        self._hold(lease, request, min(hint.tokens, computed), computed)
        for old in sorted(self.of(hint.tenant), key=lambda old: old.end):
            within = old.end[0] < place and request.block_hashes[old.end[0]] == old.end[1]
            if old.end == end or (
                within and self._divisible and old.expires_at <= lease.expires_at
            ):
                self._succeed(old, lease)
        self._leases[hint.tenant].append(lease)
        self._enforce_caps(hint.tenant)

    def release(self, lease: Lease) -> None:
        self._release_offloaded(lease.hint.lease_id)
        lease.offloaded_tokens = 0
        self._shorten(lease, len(lease.blocks))

    def sweep(self) -> None:
        """End the leases that have run out, or whose blocks were lost to a reset of the cache."""
        self._swept_at = now = time.time()
        for lease in list(self._all()):
            if expired := lease.expires_at <= now:
                lease.offloaded_tokens = 0  # the tier keeps time for itself
            if expired or (lease.blocks and lease.blocks[-1].block_hash != lease.seal):
                self._shorten(lease, len(lease.blocks))

    def _hold(self, lease: Lease, request: Request, tokens: int, computed: int) -> None:
        find = self._cache.coordinator.find_longest_cache_hit
        groups, lease.tokens, _ = find(request.block_hashes, tokens)
        if not self._divisible and lease.tokens < tokens:  # state is kept only at a few places
            later, length, _ = find(request.block_hashes, computed)
            if lease.tokens + self._cache.coordinator.scheduler_block_size <= tokens <= length:
                groups, lease.tokens = later, length
        lease.blocks = [block for group in groups for block in group if not block.is_null]
        lease.seal = lease.blocks[-1].block_hash if lease.blocks else None
        self.held[lease.hint.tenant] += self._free.hold(lease.blocks)

    def _succeed(self, old: Lease, new: Lease) -> None:
        """A conversation that grows, or a prefix that is asked for again, stays one lease."""
        new.id, new.created_at = old.id, old.created_at
        if old.expires_at > new.expires_at:  # a shorter lease does not cut a longer one short
            old.hint, new.hint, new.expires_at = new.hint, old.hint, old.expires_at
            new.offloaded_tokens = old.offloaded_tokens
        if old.hint == new.hint:  # one request's several samples
            old.offloaded_tokens = 0
            self._shorten(old, len(old.blocks))
        else:
            self.release(old)

    def _enforce_caps(self, tenant: str) -> None:
        own = self._leases[tenant]
        while len(own) > MOST_PER_TENANT:
            self.release(min(own, key=lambda lease: lease.expires_at))
        while found := self._over_cap(tenant, self.held, self.pool_blocks, lambda x: x.blocks):
            self._give_way(*found)
        while self._tier:
            leased = Counter[str]()
            for lease in self._all():
                leased[lease.hint.tenant] += lease.offloaded_tokens
            found = self._over_cap(tenant, leased, self._tier.tokens, lambda x: x.offloaded_tokens)
            if not found:
                break
            self._release_offloaded(found[0].hint.lease_id)
            found[0].offloaded_tokens = 0
        for lease in list(self._all()):
            self._shorten(lease, 0)

    def _over_cap(
        self, tenant: str, used: Counter[str], size: int, holds: Callable[[Lease], object]
    ) -> tuple[Lease, int] | None:
        """The lease that must give way if a cap is exceeded, and by how much."""
        if (excess := used[tenant] - int(size * self.tenant_share)) <= 0:
            if (excess := used.total() - int(size * self._share)) <= 0:
                return None
            (tenant, most), *others = used.most_common(2)
            if others:  # only down to the next, who then shares the loss
                excess = min(excess, max(most - others[0][1], excess // len(used), 1))
        return min(filter(holds, self._leases[tenant]), key=lambda x: x.expires_at), excess

    def _make_room(self, blocks: int) -> None:
        if time.time() - self._swept_at > _SWEEP_SECONDS:
            self.sweep()
        aside = self._free.aside
        while (missing := blocks - self._free.unretained) > 0:
            # A lease whose blocks are all in use has nothing to give.
            idle = [x for x in self._all() if x.blocks and x.blocks[-1].block_id in aside] or [
                x for x in self._all() if any(block.block_id in aside for block in x.blocks)
            ]
            self._give_way(
                min(idle, key=lambda x: (-self.held[x.hint.tenant], x.expires_at)), missing
            )

    def _give_way(self, lease: Lease, blocks: int) -> None:
        # If its end is part of another lease then so is the rest, and that one lasts longer.
        if not self._divisible or not self._shorten(lease, blocks):
            self._shorten(lease, len(lease.blocks))

    def _shorten(self, lease: Lease, blocks: int) -> int:
        """Drop blocks from its end, and the lease if nothing is left. Return how many came free."""
        kept = max(len(lease.blocks) - blocks, 0)
        freed = self._free.let_go(lease.blocks[kept:])
        self.held[lease.hint.tenant] -= freed
        if kept < len(lease.blocks):
            lease.tokens = lease.tokens * kept // len(lease.blocks)
            del lease.blocks[kept:]
            lease.seal = lease.blocks[-1].block_hash if kept else None
        own = self._leases[lease.hint.tenant]
        if not kept and not lease.offloaded_tokens and lease in own:
            own.remove(lease)
        return freed

    def _release_offloaded(self, lease_id: str) -> None:
        if self._tier:
            self._tier.release(lease_id)

    def _all(self) -> Iterable[Lease]:
        return (lease for own in self._leases.values() for lease in own)
