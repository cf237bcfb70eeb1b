"""From a config, or from bare numbers, to a Shape."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from farspan.planning.models.config import Config
from farspan.planning.models.encoders import encoder_parameters
from farspan.planning.models.families import ARCHITECTURES, FAMILIES, MULTIMODAL, Family
from farspan.planning.models.quantization import Quantization, declared_kv_dtype
from farspan.planning.models.shape import Attention, LatentAttention, Layer, Matrix, Shape
from farspan.planning.quantities import PlanError, quoted

MAX_LAYERS = 512
_MOST_KEYS = 1000
_BARE = "give --layers, --kv-heads and --head-size in its place if it has plain attention"


def read_shape(values: Mapping[str, Any], *, strict: bool = True) -> Shape:
    """Without `strict` the user has given the weights' size, so an unknown format is accepted."""
    outer = Config(values)
    architecture, family, c = _identify(outer)
    declared = Config(
        outer.child("quantization_config", "compression_config").values
        or c.child("quantization_config").values
    )
    quantization = Quantization(declared, strict)
    layers = tuple(_quantized(layer, i, quantization) for i, layer in enumerate(_layers(family, c)))
    hidden, window = c.size("hidden_size"), _window(c)
    per_layer_table = c.number("vocab_size_per_layer_input") * c.number(
        "hidden_size_per_layer_input"
    )
    dtype = c.text("dtype", "torch_dtype") or outer.text("dtype", "torch_dtype")
    return Shape(
        architecture=architecture,
        layers=layers,
        hidden_size=hidden,
        head=Matrix("lm_head", c.size("vocab_size"), hidden, bits=quantization.bits("lm_head")),
        tied=c.flag("tie_word_embeddings") or outer.flag("tie_word_embeddings"),
        window=window,
        dtype="float16" if dtype == "float16" else "bfloat16",  # vLLM narrows float32
        kv_dtype=declared_kv_dtype(declared),
        quantization=quantization.name,
        draft_layers=_draft_layers(c, layers),
        other_parameters=encoder_parameters(outer, hidden) + per_layer_table * len(layers),
        rope_elements=(window or 0) * _rope_size(c, layers),
    )


def bare_shape(
    layers: int, kv_heads: int, head_size: int, heads: int | None, parameters: int | None
) -> Shape:
    mixer = Attention(heads or kv_heads, kv_heads, head_size)
    if mixer.heads % kv_heads:
        raise PlanError(f"--kv-heads {kv_heads} does not divide --heads {heads}")
    hidden = mixer.heads * head_size
    layer = Layer(mixer, (Matrix("weights", (parameters or 0) // layers, 1),))
    head = Matrix("lm_head", 0, hidden)
    return Shape(
        "bare numbers", (layer,) * layers, hidden, head, complete=bool(heads and parameters)
    )


def _identify(outer: Config) -> tuple[str, Family, Config]:
    """Both names must be known: vLLM goes by `architectures`, and transformers by `model_type`."""
    kind, names = outer.text("model_type"), outer.names("architectures")
    if not kind and not names:
        raise PlanError("this is no model config: it has neither model_type nor architectures")
    c = outer
    if kind in MULTIMODAL:
        c = outer.child("text_config") if outer.values.get("text_config") else outer
        usual = MULTIMODAL[kind][1]
        kind = usual if c.text("model_type") in ("", kind) else c.text("model_type")
    if not kind:
        kind = next(
            (k for k, f in FAMILIES.items() if names[0] == f"{f.architecture}ForCausalLM"), ""
        )
    if kind not in FAMILIES or (names and names[0] not in ARCHITECTURES):
        raise PlanError(
            f"the planner does not know the architecture {quoted(names[0] if names else kind)} "
            f"(model_type {quoted(kind)}), and will not guess its cache: {_BARE}"
        )
    if len(c.values) > _MOST_KEYS:
        raise PlanError(f"the config has {len(c.values):,} keys > {_MOST_KEYS:,} maximum")
    family = FAMILIES[kind]
    return (
        names[0] if names else kind,
        family,
        Config({**family.defaults, **c.values, "model_type": kind}),
    )


def _layers(family: Family, c: Config) -> list[Layer]:
    listed = len(c.items("layers_block_type"))
    count = c.number("num_hidden_layers") or listed or c.size("num_hidden_layers")
    if count > MAX_LAYERS:
        raise PlanError(f"the config has {count:,} layers > {MAX_LAYERS} maximum")
    own = c.child("per_layer_config")
    layers = [
        family.layer(c.overlaid(own.child(str(i), f"{i:02}", f"{i:03}").values), i)
        for i in range(count)
    ]
    if not any(_caches(layer) for layer in layers):
        raise PlanError("this model has no attention layer, so there is no KV cache to plan")
    return layers


def _caches(layer: Layer) -> bool:
    mixer = layer.mixer
    plain = isinstance(mixer, Attention) and not mixer.borrows_cache
    return plain or isinstance(mixer, LatentAttention)


def _quantized(layer: Layer, i: int, quantization: Quantization) -> Layer:
    matrices = (
        replace(m, bits=bits)
        if (bits := m.quantizable and quantization.bits(f"layers.{i}.{m.name}"))
        else m
        for m in layer.matrices
        if m.width
    )
    return Layer(layer.mixer, tuple(matrices))


def _window(c: Config) -> int | None:
    """The longest `--max-model-len` that vLLM accepts. Only some RoPE scalings stretch it."""
    length = c.number("model_max_length", "max_position_embeddings")
    rope = c.child("rope_parameters", "rope_scaling")
    stretches = rope.text("rope_type", "type") in ("linear", "dynamic")
    if stretches and "gemma3" not in c.text("model_type"):
        length = int(length * rope.ratio("factor"))
    return length or None


def _rope_size(c: Config, layers: tuple[Layer, ...]) -> int:
    """Elements for each position in the RoPE table, which takes gigabytes for a 10M window."""
    share = c.overlaid(c.child("rope_parameters").values).ratio("partial_rotary_factor")
    mixer = next(layer.mixer for layer in layers if _caches(layer))
    if isinstance(mixer, LatentAttention):
        return mixer.rope_size
    return int(share * mixer.head_size) if mixer else 0


def _draft_layers(c: Config, layers: tuple[Layer, ...]) -> tuple[Layer, ...]:
    """A multi-token prediction layer is one more attention layer, with an indexer if any has."""
    count = min(c.number("num_nextn_predict_layers", "mtp_num_hidden_layers"), MAX_LAYERS)
    last = max(
        reversed(list(filter(_caches, layers))), key=lambda x: getattr(x.mixer, "index_size", 0)
    )
    return (last,) * count
