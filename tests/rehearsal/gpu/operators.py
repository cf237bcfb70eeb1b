"""vLLM's compiled operators in plain torch."""

import ctypes
from functools import partial

import torch
from torch.nn.functional import scaled_dot_product_attention
from vllm import _custom_ops
from vllm.v1.attention.backends import flash_attn

from rehearsal.gpu.graphs import launch


def install():
    flash_attn.flash_attn_varlen_func = _kernel(flash_attention)
    flash_attn.reshape_and_cache_flash = _kernel(write_cache)
    flash_attn.get_scheduler_metadata = schedule
    _custom_ops.swap_blocks_batch = _kernel(copy_blocks)
    _custom_ops.vocab_parallel_embedding = embed_shard


def _kernel(function):
    return lambda *args, **kwargs: launch(function.__name__, partial(function, *args, **kwargs))


def schedule(*, cache_seqlens, **_):
    """FA3 plans its tiles from the lengths, ahead of the layers. This plan is the lengths."""
    return cache_seqlens.clone()


def flash_attention(*, q, k, v, out, cu_seqlens_q, seqused_k, block_table, **options):
    """Causal and paged. `k` and `v` are [pages, page_size, kv_heads, head_size]."""
    assert options["causal"] is True and options["window_size"] in (None, [-1, -1])
    if (plan := options["scheduler_metadata"]) is not None:
        assert plan.equal(seqused_k), "FA3's schedule was made for other lengths"
    starts = cu_seqlens_q.tolist()
    for row, length in enumerate(seqused_k.tolist()):
        tokens = slice(starts[row], starts[row + 1])
        position = torch.arange(length)
        place = block_table[row, position // k.shape[1]], position % k.shape[1]
        query, keys, values = (x.float().transpose(0, 1) for x in (q[tokens], k[place], v[place]))
        seen = position <= torch.arange(length - query.shape[1], length)[:, None]
        result = scaled_dot_product_attention(
            query, keys, values, seen, scale=options["softmax_scale"], enable_gqa=True
        )
        out[tokens] = result.transpose(0, 1)  # zeros, for a request of length 0


def write_cache(key, value, keys, values, slots, *_):
    (tokens,) = torch.where(slots >= 0)
    place = slots[tokens] // keys.shape[1], slots[tokens] % keys.shape[1]
    keys[place], values[place] = key[tokens], value[tokens]


def copy_blocks(sources, targets, sizes, **_):
    for copy in zip(targets.tolist(), sources.tolist(), sizes.tolist(), strict=True):
        ctypes.memmove(*copy)


def embed_shard(tokens, weight, first, stop, *_):
    """Zeros for the tokens of another worker's part of the vocabulary."""
    is_own = (first <= tokens) & (tokens < stop)
    return weight[(tokens - first) * is_own] * is_own[:, None]
