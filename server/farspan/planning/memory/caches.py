"""The caches that vLLM would build for a model's layers."""

from collections.abc import Sequence
from dataclasses import replace
from math import lcm

from farspan.planning.memory.allocator import Cache, Kind
from farspan.planning.memory.kv_formats import index_bytes, state_bytes, token_bytes
from farspan.planning.models.shape import Attention, LatentAttention, Layer, Recurrence
from farspan.planning.options import Options
from farspan.planning.quantities import PlanError, ceil_div, round_up

DEFAULT_BLOCK_TOKENS = 64


def layer_caches(
    layers: Sequence[Layer], options: Options, dtype: str, kv_dtype: str
) -> list[Cache]:
    block = options.block_size or DEFAULT_BLOCK_TOKENS
    caches: list[Cache] = []
    recurrent: dict[int, Recurrence] = {}
    for i, mixer in enumerate(layer.mixer for layer in layers):
        if isinstance(mixer, Recurrence):
            recurrent[i] = mixer
        elif isinstance(mixer, LatentAttention):
            caches.append(Cache(i, "full", 0, 1, token_bytes(mixer, kv_dtype, options.tp)))
            caches += [Cache(i, "full", 0, 1, index_bytes(mixer))] * bool(mixer.index_size)
        elif isinstance(mixer, Attention) and not mixer.borrows_cache:
            kind: Kind = "window" if mixer.window else "chunk" if mixer.chunk else "full"
            span = mixer.window or mixer.chunk or 0
            caches.append(Cache(i, kind, span, 1, token_bytes(mixer, kv_dtype, options.tp)))

    states = []
    if recurrent:
        sizes = (
            state_bytes(m, dtype, options.tp, options.speculative_tokens)
            for m in recurrent.values()
        )
        state, token = max(sizes), caches[0].page_bytes
        if options.prefix_caching and options.state_checkpoints:
            block = lcm(block, *(mixer.checkpoint_tokens for mixer in recurrent.values()))
        block = round_up(ceil_div(state, token), block)  # so that a page holds a state
        states = [Cache(i, "state", _states_held(options), block, block * token) for i in recurrent]
    caches = [replace(c, block_tokens=block, page_bytes=c.page_bytes * block) for c in caches]
    caches = sorted(caches + states, key=lambda cache: cache.layer)
    return caches if options.hybrid_kv_cache else _all_full(caches)


def _states_held(options: Options) -> int:
    """Prefix caching keeps the state at the last block's end, and one from inside a prefill."""
    cached = 1 + options.state_checkpoints + (options.dcp > 1) if options.prefix_caching else 0
    return 1 + cached + options.speculative_tokens


def _all_full(caches: list[Cache]) -> list[Cache]:
    kinds = {cache.kind for cache in caches}
    if "state" in kinds:
        raise PlanError("a model with recurrent layers cannot run with --no-hybrid-kv-cache")
    return [replace(c, kind="full", span=0) for c in caches] if "full" in kinds else caches
