"""vLLM's queue of free KV blocks, with retained blocks set aside until no others are left."""

from collections import Counter
from collections.abc import Callable, Iterable

from vllm.v1.core.block_pool import BlockPool
from vllm.v1.core.kv_cache_utils import FreeKVCacheBlockQueue, KVCacheBlock


class FreeBlocks(FreeKVCacheBlockQueue):
    """Blocks that are set aside still count as free, so no request ever waits for them."""

    aside: dict[int, KVCacheBlock]
    _holds: Counter[int]
    _make_room: Callable[[int], None]

    @classmethod
    def adopt(cls, pool: BlockPool, make_room: Callable[[int], None]) -> "FreeBlocks":
        """`make_room(n)` runs before each allocation, and must leave `n` blocks unretained."""
        queue = pool.free_block_queue
        queue.__class__ = cls
        assert isinstance(queue, cls)
        queue.aside, queue._holds, queue._make_room = {}, Counter(), make_room
        return queue

    @property
    def unretained(self) -> int:
        return self.num_free_blocks - len(self.aside)

    def hold(self, blocks: Iterable[KVCacheBlock]) -> int:
        """Return how many were held by nobody."""
        before = len(self._holds)
        for block in blocks:
            self._holds[block.block_id] += 1
            if block.prev_free_block is not None:  # it is in the queue
                super().remove(block)
                self.append_n([block])
        return len(self._holds) - before

    def let_go(self, blocks: list[KVCacheBlock]) -> int:
        """Return how many are now held by nobody. They stay cached; the last is evicted first."""
        loose = []
        for block in reversed(blocks):
            self._holds[block.block_id] -= 1
            if not self._holds[block.block_id]:
                del self._holds[block.block_id]
                loose.append(block)
        idle = [block for block in loose if self.aside.pop(block.block_id, None)]
        self.num_free_blocks -= len(idle)
        super().append_n(idle)
        return len(loose)

    def _set_aside(self, blocks: list[KVCacheBlock]) -> list[KVCacheBlock]:
        """Take the retained ones, and return the rest."""
        if not self._holds:
            return blocks
        held = {block.block_id: block for block in blocks if block.block_id in self._holds}
        self.aside |= held
        self.num_free_blocks += len(held)
        return [block for block in blocks if block.block_id not in held]

    def append_n(self, blocks: list[KVCacheBlock]) -> None:
        super().append_n(self._set_aside(blocks))

    def prepend_n(self, blocks: list[KVCacheBlock]) -> None:
        super().prepend_n(self._set_aside(blocks))

    def remove(self, block: KVCacheBlock) -> None:
        if self.aside.pop(block.block_id, None):
            self.num_free_blocks -= 1
        else:
            super().remove(block)

    def popleft_n(self, n: int) -> list[KVCacheBlock]:
        if self._holds:
            self._make_room(n)
        return super().popleft_n(n)

    def get_all_free_blocks(self) -> list[KVCacheBlock]:
        return [*super().get_all_free_blocks(), *self.aside.values()]
