"""What the CPU platform refuses at start-up, and why."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NoReturn

from farspan.errors import UnsupportedModel

if TYPE_CHECKING:
    from vllm.config import ModelConfig, VllmConfig
    from vllm.v1.attention.selector import AttentionSelectorConfig


def check_model(config: VllmConfig) -> None:
    """Refuse all that the configuration shows, before any weight is fetched."""
    model = config.model_config
    if model is None:
        return
    if feature := _unsupported_feature(model):
        refuse(feature, model.model)
    if flag := _unsupported_flag(config):
        raise UnsupportedModel(f"{flag} is not supported on the CPU. Drop it, or use a GPU.")


def check_layer(layer: AttentionSelectorConfig) -> None:
    """Refuse what shows only once the model builds its attention layers."""
    features = {
        "attention sinks": layer.has_sink,
        "latent attention (MLA)": layer.use_mla,
        "sparse attention": layer.use_sparse,
        "sliding-window attention": layer.has_sliding_window or layer.use_rswa,
        "attention that is not causal": layer.attn_type != "decoder"
        or layer.use_non_causal
        or layer.use_mm_prefix,
    }
    if feature := _first(features):
        refuse(feature)


def refuse(feature: str, model: str = "This model") -> NoReturn:
    raise UnsupportedModel(
        f"{model} needs {feature}, which the CPU platform does not have. Use a GPU, or a dense "
        "model with full attention such as ibm-granite/granite-4.0-350m."
    )


def _unsupported_feature(model: ModelConfig) -> str | None:
    text = model.hf_text_config
    return _first(
        {
            "latent attention (MLA)": model.is_deepseek_mla,
            "Mamba or linear-attention layers": model.is_hybrid or model.is_attention_free,
            "mixture-of-experts layers": model.is_moe,
            "quantised weights": model.is_quantized,
            "sliding-window attention": model.get_sliding_window() or model.attention_chunk_size,
            "a soft cap on attention scores": getattr(text, "attn_logit_softcapping", None),
            "ALiBi": model.uses_alibi,
            "an encoder with cross-attention": model.is_encoder_decoder,
            "attention that is not causal": model.is_mm_prefix_lm,
            "pooling (embeddings, scores or classes)": model.runner_type == "pooling",
        }
    )


def _unsupported_flag(config: VllmConfig) -> str | None:
    from vllm.config import CompilationMode

    cache, parallel, compilation = (
        config.cache_config,
        config.parallel_config,
        config.compilation_config,
    )
    dtype = str(config.model_config.dtype).removeprefix("torch.")
    return _first(
        {
            f"--kv-cache-dtype {cache.cache_dtype}": cache.cache_dtype not in ("auto", dtype),
            "--speculative-config": config.speculative_config,
            "--enable-lora": config.lora_config,
            "--enable-prompt-embeds": config.model_config.enable_prompt_embeds,
            "--logits-processors": config.model_config.logits_processors,
            "--tensor-parallel-size": parallel.tensor_parallel_size > 1,
            "--pipeline-parallel-size": parallel.pipeline_parallel_size > 1,
            "--data-parallel-size": parallel.data_parallel_size > 1,
            "--kv-offloading-size": cache.kv_offloading_size,
            "--kv-transfer-config": config.kv_transfer_config,
            "--compilation-config with a mode": isinstance(compilation.mode, CompilationMode)
            and compilation.mode != CompilationMode.NONE,
            "--compilation-config with custom_ops": any(
                op == "all" or op.startswith("+") for op in compilation.custom_ops
            ),
        }
    )


def _first(conditions: Mapping[str, object]) -> str | None:
    return next((name for name, holds in conditions.items() if holds), None)
