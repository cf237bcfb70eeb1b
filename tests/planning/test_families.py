"""Each family's reader, against the model that transformers builds from the same file."""

import pytest
import torch
import transformers

from farspan.planning.models.families import FAMILIES
from farspan.planning.models.reader import read_shape
from farspan.planning.models.shape import Attention, Recurrence

NOT_IN_TRANSFORMERS = {"internlm2", "kimi_k2", "nemotron-nas", "phi3_v"}
ENCLOSED = {name for name in FAMILIES if "_vl_" in name}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 384}
SIZES = {
    "num_hidden_layers": 7,
    "hidden_size": 1024,
    "intermediate_size": 1536,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
    "vocab_size": 2000,
    "pad_token_id": 0,
}
LATENT = EXPERTS | {
    "num_key_value_heads": 16,
    "n_routed_experts": 8,
    "n_shared_experts": 1,
    "first_k_dense_replace": 1,
    "q_lora_rank": 768,
    "kv_lora_rank": 512,
    "qk_rope_head_dim": 64,
    "qk_nope_head_dim": 128,
    "v_head_dim": 128,
}
INDEXER = {"index_topk": 2048, "index_n_heads": 32, "index_head_dim": 128}
QWEN_EXPERTS = EXPERTS | {"num_experts": 8}
SHARED = {"shared_expert_intermediate_size": 512}
LOCAL_EXPERTS = {"num_local_experts": 8, "num_experts_per_tok": 2}
DELTA = {
    "linear_num_key_heads": 8,
    "linear_num_value_heads": 16,
    "linear_key_head_dim": 64,
    "linear_value_head_dim": 128,
    "linear_conv_kernel_dim": 4,
}
MORE = {
    "deepseek_v2": LATENT | {"q_lora_rank": None},
    "deepseek_v3": LATENT,
    "deepseek_v32": LATENT | INDEXER,
    "glm_moe_dsa": LATENT | INDEXER | {"index_topk_freq": 4},
    "glm4_moe_lite": LATENT,
    "glm4_moe": EXPERTS
    | {"n_routed_experts": 8, "n_shared_experts": 1, "first_k_dense_replace": 2},
    "gemma4_text": {
        "num_hidden_layers": 12,
        "num_kv_shared_layers": 5,
        "use_double_wide_mlp": True,
        "hidden_size_per_layer_input": 64,
        "vocab_size_per_layer_input": 2000,
    },
    "granitemoeshared": LOCAL_EXPERTS | {"shared_intermediate_size": 512},
    "granitemoehybrid": LOCAL_EXPERTS
    | {"shared_intermediate_size": 512, "layer_types": ["mamba"] * 6 + ["attention"]}
    | {"mamba_n_heads": 32, "mamba_d_head": 64, "mamba_d_state": 128}
    | {"mamba_n_groups": 1, "mamba_d_conv": 4},
    "llama4_text": LOCAL_EXPERTS
    | {"no_rope_layers": [], "interleave_moe_layer_step": 2, "intermediate_size_mlp": 4096},
    "nemotron_h": EXPERTS
    | {"hybrid_override_pattern": "M-M*EM-", "head_dim": 128, "moe_latent_size": 256}
    | {"n_routed_experts": 8, "n_shared_experts": 1, "moe_shared_expert_intermediate_size": 512}
    | {"mamba_num_heads": 32, "mamba_head_dim": 64, "ssm_state_size": 128}
    | {"n_groups": 8, "conv_kernel": 4},
    "qwen2": {"sliding_window": 512, "use_sliding_window": True, "max_window_layers": 4},
    "qwen3": {"sliding_window": 512},
    "qwen2_moe": QWEN_EXPERTS | SHARED | {"mlp_only_layers": [3]},
    "qwen3_moe": QWEN_EXPERTS,
    "qwen3_vl_moe_text": QWEN_EXPERTS,
    "qwen3_next": QWEN_EXPERTS | SHARED | DELTA,
    "qwen3_5_text": DELTA,
    "qwen3_5_moe_text": QWEN_EXPERTS | SHARED | DELTA,
    "ministral": {"head_dim": 64},
    "olmoe": QWEN_EXPERTS,
    **dict.fromkeys(["gpt_oss", "granitemoe", "minimax_m2", "mixtral", "phimoe"], LOCAL_EXPERTS),
}


def kind(mixer):
    if isinstance(mixer, Attention) and (mixer.window or mixer.chunk):
        return "sliding_attention" if mixer.window else "chunked_attention"
    return "linear_attention" if isinstance(mixer, Recurrence) else mixer and "full_attention"


@pytest.mark.parametrize("family", sorted(FAMILIES.keys() - NOT_IN_TRANSFORMERS))
def test_parameters_and_layer_kinds_are_those_that_transformers_builds(family):
    values = SIZES | MORE.get(family, {})
    config = transformers.AutoConfig.for_model(family, **values)
    loader = transformers.AutoModel if family in ENCLOSED else transformers.AutoModelForCausalLM
    with torch.device("meta"):
        built = sum(p.numel() for p in loader.from_config(config).parameters())

    shape = read_shape(values | {"model_type": family})
    head = shape.head.width * shape.head.depth * (family in ENCLOSED and not shape.tied)
    assert shape.parameters - head == pytest.approx(built, rel=0.004)  # less norms and biases
    listed = getattr(config, "layer_types", None)
    if listed and not {"kv_lora_rank", "hybrid_override_pattern"} & values.keys():
        assert [kind(layer.mixer) for layer in shape.layers] == listed
    # A running server hands over the class's own rewriting of the file.
    assert read_shape(config.to_dict()).layers == shape.layers
