"""Reads the half of a layer that mixes tokens: attention, latent attention or a recurrence."""

from dataclasses import replace

from farspan.planning.models.config import Config
from farspan.planning.models.shape import Attention, LatentAttention, Layer, Matrix, Recurrence
from farspan.planning.quantities import PlanError, quoted

_FULL, _SLIDING, _CHUNKED = "full_attention", "sliding_attention", "chunked_attention"


def layer_kind(c: Config, i: int) -> object:
    """The layer's type, derived as transformers does if the config has no `layer_types`."""
    if kind := c.of_layer("layer_types", i):
        return kind
    if interval := c.number("full_attention_interval"):
        return "linear_attention" if (i + 1) % interval else _FULL
    if not _window(c):
        return _FULL
    if isinstance(pattern := c.values.get("sliding_window_pattern"), str) and pattern:
        return _SLIDING if pattern[i % len(pattern)] == "L" else _FULL
    if interval := c.number("sliding_window_pattern", "_sliding_window_pattern"):
        return _SLIDING if (i + 1) % interval else _FULL
    return _SLIDING if i >= c.number("max_window_layers") else _FULL


def _window(c: Config) -> int:
    return c.number("sliding_window") if c.values.get("use_sliding_window", True) else 0


def attention(c: Config, i: int, *, kind: object = None, name: str = "self_attn") -> Layer:
    kind = kind or layer_kind(c, i)
    if kind not in (_FULL, "attention", _SLIDING, _CHUNKED):
        raise PlanError(f"layer {i} is of the kind {quoted(kind)}, which the planner does not know")
    hidden, heads = c.size("hidden_size"), c.size("num_attention_heads")
    kv_heads = c.number("num_key_value_heads") or heads
    head_size = c.number("head_dim", "attention_head_dim") or hidden // heads
    if heads % kv_heads or not head_size:
        raise PlanError(
            f"the config's {heads} heads do not go with its {kv_heads} KV heads and hidden_size "
            f"{hidden}: the KV heads must divide the heads, and a head needs a size"
        )
    mixer = Attention(
        heads,
        kv_heads,
        head_size,
        window=(_window(c) or None) if kind == _SLIDING else None,
        chunk=(c.number("attention_chunk_size") or None) if kind == _CHUNKED else None,
    )
    return Layer(
        mixer,
        (
            Matrix(f"{name}.q_proj", heads * head_size * (1 + c.flag("attn_output_gate")), hidden),
            Matrix(f"{name}.o_proj", heads * head_size, hidden),
            Matrix(f"{name}.k_proj", kv_heads * head_size, hidden, most_shards=kv_heads),
            Matrix(f"{name}.v_proj", kv_heads * head_size, hidden, most_shards=kv_heads),
        ),
    )


def latent_attention(c: Config, i: int) -> Layer:
    """`num_key_value_heads` and `head_dim` say nothing about this cache."""
    hidden, heads = c.size("hidden_size"), c.size("num_attention_heads")
    rank, rope = c.size("kv_lora_rank"), c.size("qk_rope_head_dim")
    plain, value = c.size("qk_nope_head_dim"), c.size("v_head_dim")
    query_rank = c.number("q_lora_rank")
    mixer = LatentAttention(heads, rank, rope, plain + rope, value, c.number("index_topk") or None)
    query = "self_attn.q_b_proj" if query_rank else "self_attn.q_proj"
    matrices = [
        Matrix("self_attn.q_a_proj", query_rank, hidden, most_shards=1),
        Matrix(query, heads * mixer.key_size, query_rank or hidden),
        Matrix("self_attn.kv_a_proj_with_mqa", rank + rope, hidden, most_shards=1),
        Matrix("self_attn.kv_b_proj", heads * (plain + value), rank),
        Matrix("self_attn.o_proj", heads * value, hidden),
    ]
    if mixer.top_k and _has_indexer(c, i):
        count, size = c.size("index_n_heads"), c.size("index_head_dim")
        mixer = replace(mixer, index_heads=count, index_size=size)
        matrices += [
            Matrix("self_attn.indexer.wq_b", count * size, query_rank, most_shards=1),
            Matrix("self_attn.indexer.wk", size + count, hidden, most_shards=1),
        ]
    return Layer(mixer, tuple(matrices))


def _has_indexer(c: Config, i: int) -> bool:
    """Layers with no indexer reuse the tokens that an earlier layer's indexer selected."""
    if kind := c.of_layer("indexer_types", i):
        return bool(kind != "shared")
    if c.values.get("index_topk_pattern"):
        return bool(c.of_layer("index_topk_pattern", i) != "S")
    offset = c.number("index_skip_topk_offset")
    return max(i - offset + 1, 0) % (c.number("index_topk_freq") or 1) == 0


def delta_net(c: Config, state_dtype: str | None) -> Layer:
    hidden = c.size("hidden_size")
    mixer = Recurrence(
        heads=c.size("linear_num_value_heads"),
        head_size=c.size("linear_value_head_dim"),
        state_size=c.size("linear_key_head_dim"),
        groups=c.size("linear_num_key_heads"),
        conv_steps=c.size("linear_conv_kernel_dim") - 1,
        state_dtype=state_dtype,
        checkpoint_tokens=64,
    )
    values, keys = mixer.heads * mixer.head_size, mixer.groups * mixer.state_size
    return Layer(
        mixer,
        (
            Matrix("linear_attn.in_proj_qkv", 2 * keys + values, hidden),
            Matrix("linear_attn.in_proj_z", values, hidden),
            Matrix("linear_attn.in_proj_ba", 2 * mixer.heads, hidden, quantizable=False),
            Matrix("linear_attn.out_proj", values, hidden),
        ),
    )


def mamba(c: Config, name: str) -> Layer:
    hidden, heads = c.size("hidden_size"), c.size("mamba_num_heads", "mamba_n_heads")
    mixer = Recurrence(
        heads=heads,
        head_size=c.size("mamba_head_dim", "mamba_d_head"),
        state_size=c.size("ssm_state_size", "mamba_d_state"),
        groups=c.size("n_groups", "mamba_n_groups"),
        conv_steps=c.size("conv_kernel", "mamba_d_conv") - 1,
        state_dtype=c.text("mamba_ssm_cache_dtype") or None,
    )
    inner = heads * mixer.head_size
    projected = 2 * inner + 2 * mixer.groups * mixer.state_size + heads
    matrices = (
        Matrix(f"{name}.in_proj", projected, hidden),
        Matrix(f"{name}.out_proj", inner, hidden),
    )
    return Layer(mixer, matrices)
