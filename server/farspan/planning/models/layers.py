"""Puts whole layers together, for each way in which a family lays them out."""

from collections.abc import Callable
from dataclasses import replace

from farspan.planning.models import mlps
from farspan.planning.models.config import Config
from farspan.planning.models.mixers import attention, delta_net, layer_kind, mamba
from farspan.planning.models.shape import Attention, Layer, Matrix
from farspan.planning.quantities import PlanError, quoted, round_up

ReadLayer = Callable[[Config, int], Layer]


def stacked(mlp: Callable[[Config, int], mlps.Matrices], mixer: ReadLayer = attention) -> ReadLayer:
    return lambda c, i: _joined(mixer(c, i), mlp(c, i))


def _joined(layer: Layer, matrices: mlps.Matrices) -> Layer:
    return Layer(layer.mixer, layer.matrices + matrices)


def cohere_attention(c: Config, i: int) -> Layer:
    """Its window does not count the token itself."""
    window = c.number("sliding_window")
    return attention(c.overlaid({"sliding_window": window and window + 1}), i)


def llama4_attention(c: Config, i: int) -> Layer:
    """Layers with rotary positions are chunked. An empty list stands for the usual pattern."""
    rotary = c.of_layer("no_rope_layers", i)
    if rotary is None:
        rotary = (i + 1) % (c.number("no_rope_layer_interval") or 4)
    return attention(c, i, kind="chunked_attention" if rotary else "full_attention")


def qwen_next_mixer(c: Config, i: int) -> Layer:
    return delta_net(c, None) if layer_kind(c, i) == "linear_attention" else attention(c, i)


def qwen35_mixer(c: Config, i: int) -> Layer:
    """vLLM reads the state's dtype from the config for this family, but not for Qwen3-Next."""
    linear = layer_kind(c, i) == "linear_attention"
    return delta_net(c, c.text("mamba_ssm_dtype") or None) if linear else attention(c, i)


def granite_mixer(c: Config, i: int) -> Layer:
    kind = c.of_layer("layer_types", i) or "mamba"
    return mamba(c, "mamba") if kind in ("mamba", "linear_attention") else attention(c, i)


def gemma4(c: Config, i: int) -> Layer:
    """Global layers have heads of their own. The last layers may read earlier layers' caches."""
    hidden, layers = c.size("hidden_size"), c.size("num_hidden_layers")
    if layer_kind(c, i) == "full_attention" and not c.values.get("per_layer_config"):
        kv_heads = c.flag("attention_k_eq_v") and c.number("num_global_key_value_heads")
        c = c.overlaid({"head_dim": c.size("global_head_dim")})
        c = c.overlaid({"num_key_value_heads": kv_heads} if kv_heads else {})
    layer, width = attention(c, i), c.size("intermediate_size")
    if i >= layers - c.number("num_kv_shared_layers") and isinstance(layer.mixer, Attention):
        layer = Layer(replace(layer.mixer, borrows_cache=True), layer.matrices[:2])
        width *= 1 + c.flag("use_double_wide_mlp")
    per_layer_input = Matrix("per_layer", 3 * c.number("hidden_size_per_layer_input"), hidden)
    layer = _joined(layer, (*mlps.mlp("mlp", width, hidden), per_layer_input))
    if not c.flag("enable_moe_block"):
        return layer
    width = c.size("moe_intermediate_size", "expert_intermediate_size")
    return _joined(layer, mlps.experts(c, "moe", width))


def nemotron_h(c: Config, i: int) -> Layer:
    """Each layer is a single mixer or a single MLP, never both."""
    hidden = c.size("hidden_size")
    match c.of_layer("hybrid_override_pattern", i) or c.of_layer("layers_block_type", i):
        case "M" | "mamba" | "linear_attention":
            return mamba(c, "mixer")
        case "*" | "attention" | "full_attention":
            return attention(c, i, kind="full_attention", name="mixer")
        case "-" | "mlp":
            return Layer(None, mlps.mlp("mixer", c.size("intermediate_size"), hidden, gated=False))
        case "E" | "moe":
            width = c.number("moe_shared_expert_intermediate_size") * c.number("n_shared_experts")
            shared = mlps.mlp("mixer.shared_experts", width, hidden, gated=False)
            routed = mlps.experts(c, "mixer", c.size("moe_intermediate_size"), gated=False)
            return Layer(None, routed + shared)
        case kind:
            raise PlanError(f"layer {i} is {quoted(kind)} in hybrid_override_pattern: not M*-E")


def nemotron_nas(c: Config, i: int) -> Layer:
    """Each layer has its own sizes, and may lack its attention or its MLP."""
    block = Config({"block_configs": c.of_layer("block_configs", i)}).child("block_configs")
    heads, ffn, hidden = block.child("attention"), block.child("ffn"), c.size("hidden_size")
    layer = Layer(None, ())
    if not heads.flag("no_op"):
        kv_heads = max(1, c.size("num_attention_heads") // heads.size("n_heads_in_group"))
        layer = attention(c.overlaid({"num_key_value_heads": kv_heads}), i)
    if ffn.flag("no_op"):
        return layer
    width = round_up(int(2 * ffn.ratio("ffn_mult") * hidden / 3), 256)
    return _joined(layer, mlps.mlp("mlp", ffn.number("intermediate_size") or width, hidden))
