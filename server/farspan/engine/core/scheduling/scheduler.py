"""Has vLLM's scheduler follow `steps`. Its queues, memory and preemption stay vLLM's."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from math import lcm
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from vllm.logger import init_logger
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.request import Request, RequestStatus

from farspan.engine.core.scheduling.steps import Costs, Prefill
from farspan.engine.core.scheduling.waves import Card, Waves
from farspan.errors import IncompatibleEngine
from farspan.settings import Settings
from farspan_kernels.sparse_prefill.chunks import MIN_QUERIES

logger = init_logger("vllm.farspan")

_LOOK_AHEAD = 256
"""Waiting requests among which a short one is sought."""
_CPU_STEP, _CPU_LEAST = 768, 64
_GPU_LEAST = 512
_GPU_LEAST_SPARSE = 4 * MIN_QUERIES
"""A tile and head is one program, and fewer would leave multiprocessors idle."""


class FairScheduler(Scheduler):
    """While a prompt takes several steps, every other step belongs to much shorter ones."""

    settings: Settings

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.on_cpu = self.vllm_config.device_config.device_type == "cpu"
        self.costs = self._costs()
        self._waves: Waves | None = None
        self._allowed: dict[str, int] | None = None
        self._lead_waited = self._lead_stuck = False
        self._passed_over: list[Request] = []
        self._cached = WeakKeyDictionary[Request, int]()
        self._looked_up = WeakSet[Request]()

    def _costs(self) -> Costs:
        model, groups = self.vllm_config.model_config, self.kv_cache_config.kv_cache_groups
        layers = sum(len(group.layer_names) for group in groups)
        full = sum(
            len(group.layer_names)
            for group in groups
            if issubclass(group.manager_cls, FullAttentionManager)
        )
        # For each token a layer spends about 24 * hidden^2 operations on its weights, and
        # 4 * width on each token that it attends to.
        width = max(model.model_arch_config.total_num_attention_heads * model.get_head_size(), 1)
        depth = 6 * model.get_hidden_size() ** 2 / width * max(layers, 1) / max(full, 1)
        step, least = self.max_num_scheduled_tokens, _GPU_LEAST
        sparse = self.settings.kernels == "sparse"  # sparse prefill needs a chunk of some size
        if self.on_cpu:
            step, least = min(step, _CPU_STEP), MIN_QUERIES if sparse else _CPU_LEAST
        elif sparse:
            least = _GPU_LEAST_SPARSE
        if self.has_mamba_layers:  # their chunks end on a block's boundary, or are dropped
            least = max(least, self.cache_config.block_size, 2 * self.prefill_chunk_alignment)
        return Costs(step, max(depth, 1), least)

    def fit_to(self, card: Card) -> None:
        """Until this is called, and where the tiles are not known, a GPU gets vLLM's chunks."""
        model, parallel = self.vllm_config.model_config, self.vllm_config.parallel_config
        split = parallel.decode_context_parallel_size * parallel.prefill_context_parallel_size > 1
        heads, kv_heads = model.get_num_attention_heads(parallel), model.get_num_kv_heads(parallel)
        # MLA expands all cached tokens again for each chunk, so more chunks are more work.
        if model.use_mla or split or not heads:
            return
        sparse = self.settings.kernels == "sparse"
        waves = Waves.of(card, heads, kv_heads, model.get_head_size(), sparse=sparse)
        block = self.cache_config.block_size if self.need_mamba_block_aligned_split else 1
        self._waves = replace(waves, unit=lcm(block, self.prefill_chunk_alignment))

    def schedule(self, throttle_prefills: bool = False) -> SchedulerOutput:
        self._allowed = self._plan() if self.scheduler_config.enable_chunked_prefill else None
        output = super().schedule(throttle_prefills)
        if self._allowed and not self._lead_waited:
            self._lead_stuck = next(iter(self._allowed)) not in output.num_scheduled_tokens
        # vLLM would report these as waiting for something other than their turn.
        self.deferred_waiting.difference_update(self._passed_over)
        self._passed_over.clear()
        return output

    def _plan(self) -> dict[str, int]:
        requests = self._prefilling()
        if (first := next(requests, None)) is None:
            return {}
        lead, others = self._prefill(first), map(self._prefill, requests)
        cost = max(self.costs.step - len(self.running), 1)  # decodes come first
        if self._lead_stuck and not self._lead_waited:
            # It may need what a later one holds until its prefill ends: the encoder's cache.
            begun = [self._prefill(r) for r in self.running if r.is_prefill_chunk and r != first]
            if begun:
                self._lead_waited = True
                return self.costs.share(begun, cost, self._cut)
        long = lead.left > self.costs.tokens(lead.done, cost)
        if long and not self._lead_waited and self._may_be_passed(first):
            passing = self.costs.passing(lead, others)
            self._lead_waited = bool(passing)
            return self.costs.share(passing or [lead], cost, self._cut)
        self._lead_waited = False
        return self.costs.share(chain([lead], others), cost, self._cut)

    def _cut(self, prefill: Prefill, tokens: int) -> int:
        if self._waves is None:
            return tokens if self.on_cpu else self.costs.step
        lengths = [r.num_computed_tokens for r in self.running if not r.is_prefill_chunk]
        most = max(self.costs.step - len(lengths) * (1 + self.num_spec_tokens), 1)
        decodes = min(sum(lengths) / (prefill.done + tokens), len(lengths))
        size = self._waves.chunk(tokens, self.costs.least_tokens, most, decodes)
        if prefill.done or size >= prefill.left:
            return size
        return self._waves.opening(size, prefill.left, self.costs.least_tokens, most)

    def _prefilling(self) -> Iterator[Request]:
        yield from (request for request in self.running if request.is_prefill_chunk)
        if len(self.running) < self.max_num_active_reqs:
            waiting = chain(self.kv_holding_waiting, self.waiting, self.async_kv_waiting)
            yield from islice(filter(self._can_start_waiting, waiting), _LOOK_AHEAD)

    def _may_be_passed(self, lead: Request) -> bool:
        """Only while it runs, or waits behind older requests. Else newer ones could starve it."""
        return any(request.arrival_time <= lead.arrival_time for request in self.running)

    def _prefill(self, request: Request) -> Prefill:
        if not (done := request.num_computed_tokens):
            # Only what was cached since the last step is probed: a prefix may be a million long.
            cache, known = self.kv_cache_manager, self._cached.get(request)
            known = cache.get_num_cached_tokens(request) if known is None else known
            done = self._cached[request] = cache.extend_cached_prefix(request, known)
        priority = request.priority if self.scheduler_config.policy == "priority" else 0
        return Prefill(request.request_id, done, max(request.num_tokens - done, 1), priority)

    def _limit(self, request: Request, tokens: int) -> int:
        decodes = request.status == RequestStatus.RUNNING and not request.is_prefill_chunk
        if self._allowed is None or decodes:
            return tokens
        allowed = self._allowed.get(request.request_id, 0)
        if request.has_encoder_inputs and self.scheduler_config.disable_chunked_mm_input:
            return tokens if allowed else 0  # an image must not be cut
        return min(tokens, allowed)

    def _handle_blocked_waiting_request(self, request: Request) -> bool:
        if not super()._handle_blocked_waiting_request(request):
            return False
        if self._allowed is None or request.request_id in self._allowed:
            return True
        # Only a look shows what an offload tier holds of it, which may be all.
        if self.connector is not None and request not in self._looked_up:
            self._looked_up.add(request)
            return True
        self._passed_over.append(request)
        return False

    def _mamba_block_aligned_split(
        self, request: Request, num_new_tokens: int, *args: int, **kwargs: int
    ) -> int:
        # No tokens here would stop the whole queue. The clip below skips only this request.
        tokens = self._limit(request, num_new_tokens) or num_new_tokens
        return super()._mamba_block_aligned_split(request, tokens, *args, **kwargs)

    def _clip_prefill_chunk_end(
        self, request: Request, num_computed_tokens: int, num_new_tokens: int
    ) -> int:
        tokens = self._limit(request, num_new_tokens)
        return super()._clip_prefill_chunk_end(request, num_computed_tokens, tokens)


class FairAsyncScheduler(FairScheduler, AsyncScheduler):
    """For GPUs, where vLLM schedules a step while the one before it runs."""


def fair(stock: type, *, named: bool) -> type:
    """`named` is whether the user or the model chose this scheduler. Such a one stays as it is."""
    ours: dict[type, type] = {Scheduler: FairScheduler, AsyncScheduler: FairAsyncScheduler}
    if stock in ours:
        return ours[stock]
    if not named:
        raise IncompatibleEngine(f"its default scheduler is {stock.__name__}, which is unknown")
    logger.warning("Scheduling is not fair: %s was chosen, and stays as it is.", stock.__name__)
    return stock
