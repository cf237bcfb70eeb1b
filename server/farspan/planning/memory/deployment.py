"""A model laid out on GPUs: its weights, its KV pool, and what that pool holds."""

from farspan.planning.gpus import Gpu
from farspan.planning.memory.allocator import Allocator, block_bytes, group_caches
from farspan.planning.memory.caches import layer_caches
from farspan.planning.memory.kv_formats import resolve_kv_dtype
from farspan.planning.memory.overhead import Overhead, estimate_overhead
from farspan.planning.memory.parallel import check_parallel, stages
from farspan.planning.memory.weights import weigh
from farspan.planning.models.shape import Layer, Shape
from farspan.planning.options import Options
from farspan.planning.quantities import GIB, PlanError

_STEP_WITHOUT_GPU = 2048, 256
_NULL_BLOCK = 1


class Deployment:
    """With no `gpu`, `options` must give the pool."""

    def __init__(self, shape: Shape, gpu: Gpu | None, options: Options) -> None:
        check_parallel(shape, options.tp, options.pp, options.dcp)
        self.shape, self.gpu, self.options = shape, gpu, options
        self.gpus = options.tp * options.pp
        self.dtype = _dtype(shape, options)
        self.kv_dtype = resolve_kv_dtype(options.kv_dtype, self.dtype, shape, gpu)

        batch_tokens, most_running = gpu.batch_limits if gpu else _STEP_WITHOUT_GPU
        batches = options.pp + 1  # the scheduler runs a step ahead
        if options.in_flight_tokens:
            batch_tokens = max(1, options.in_flight_tokens // batches)
        self.batch_tokens = options.max_num_batched_tokens or batch_tokens
        self.in_flight_tokens = options.in_flight_tokens or self.batch_tokens * batches
        self.most_running = options.max_num_seqs or max(most_running, options.users)
        self.sets_most_running = self.most_running != most_running

        layers = shape.layers + _draft_layers(shape, options)
        spans = stages(len(shape.layers), options.pp)
        spans[-1] = range(spans[-1].start, len(layers))
        self.weights = weigh(shape, [layers[s.start : s.stop] for s in spans], options, self.dtype)
        groups = group_caches(layer_caches(layers, options, self.dtype, self.kv_dtype))
        self.allocator = Allocator(groups, self.in_flight_tokens, options.dcp)
        self.block_bytes = [block_bytes(groups, span) for span in spans]
        """Bytes of one block, on each pipeline stage."""
        inner = [self._overhead(samples=False)] if options.pp > 1 else []
        self.overheads = [*inner * (options.pp - 1), self._overhead(samples=True)]
        self.pools = self._pools("expected")
        self.blocks = self._blocks(self.pools)

    def _overhead(self, samples: bool) -> Overhead | None:
        if self.gpu is None or self.options.kv_pool_gib:
            return None
        memory, step = int(self.gpu.memory_gib * GIB), (self.batch_tokens, self.most_running)
        return estimate_overhead(self.shape, self.options, memory, step, self.dtype, samples)

    def _pools(self, case: str) -> list[int]:
        return [
            max(0, int(self.gpu.memory_gib * GIB) - weights - getattr(overhead, case))
            if self.gpu and overhead
            else int((self.options.kv_pool_gib or 0) * GIB)
            for weights, overhead in zip(self.weights.held, self.overheads, strict=True)
        ]

    def _blocks(self, pools: list[int]) -> int:
        """Every stage gets as many blocks as the one with the fewest."""
        sizes = zip(pools, self.block_bytes, strict=True)
        return min(pool // size if size else pool for pool, size in sizes)

    @property
    def tightest_stage(self) -> int:
        def room(stage: int) -> tuple[float, int]:
            return self.pools[stage] / (self.block_bytes[stage] or 1), -self.weights.held[stage]

        return min(range(self.options.pp), key=room)

    @property
    def block_range(self) -> tuple[int, int]:
        """The pool's blocks with the highest estimate of overhead, and with the lowest."""
        return self._blocks(self._pools("high")), self._blocks(self._pools("low"))

    @property
    def longest_context(self) -> int:
        return self.allocator.longest(self.blocks - _NULL_BLOCK)

    def hit(self, prefix: int) -> int:
        """The tokens of a repeated prefix that come from the cache."""
        return prefix if self.options.prefix_caching else 0

    def request_bytes(self, tokens: int) -> int:
        return self.allocator.request_blocks(tokens) * max(self.block_bytes)

    def concurrency(self, tokens: int) -> float:
        """Maximum concurrency as vLLM logs it, which includes the reserved null block."""
        return self.blocks / self.allocator.request_blocks(tokens)

    def shared_concurrency(self, tokens: int, prefix: int) -> float:
        """Maximum concurrency of requests that share their first `prefix` tokens."""
        shared = self.allocator.shared_blocks(self.hit(prefix))
        own = self.allocator.request_blocks(tokens) - shared
        return max(self.concurrency(tokens), (self.blocks - shared) / own)

    def running(self, tokens: int, prefix: int = 0, blocks: int | None = None) -> int:
        """Whole requests that can run at once. `prefix` must be less than `tokens`."""
        shared = self.allocator.shared_blocks(self.hit(prefix))
        usable = (self.blocks if blocks is None else blocks) - _NULL_BLOCK - shared
        return max(0, usable // (self.allocator.request_blocks(tokens) - shared))

    def fits(self, tokens: int, *, surely: bool = False) -> bool:
        """Whether all users fit at the expected overhead, or with `surely` at the highest."""
        blocks = self.block_range[0] if surely else self.blocks
        return self.running(tokens, self.options.prefix or 0, blocks) >= self.options.users


def _dtype(shape: Shape, options: Options) -> str:
    """vLLM keeps a float32 cache only for a float32 model."""
    if options.dtype != "auto":
        return options.dtype
    if options.calibration and options.calibration.dtype == "float32":
        return "float32"
    return "float32" if options.kv_dtype == "float32" else shape.dtype


def _draft_layers(shape: Shape, options: Options) -> tuple[Layer, ...]:
    if options.speculative_tokens and not shape.draft_layers:
        raise PlanError("--speculative-tokens needs a model with a multi-token prediction layer")
    return shape.draft_layers if options.speculative_tokens else ()
