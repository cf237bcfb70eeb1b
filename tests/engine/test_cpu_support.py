"""What vLLM makes of a command line on the CPU platform, before it needs any weights."""

import json
from pathlib import Path

import pytest

from farspan import settings
from farspan.engine.plugins import cpu_platform
from farspan.errors import UnsupportedModel
from isolated import isolated

SMALL = {
    "hidden_size": 128,
    "num_attention_heads": 2,
    "num_hidden_layers": 2,
    "vocab_size": 64,
    "max_position_embeddings": 8192,
    "dtype": "bfloat16",
}
LLAMA = {"architectures": ["LlamaForCausalLM"], "model_type": "llama"}
GRANITE = {
    "architectures": ["GraniteMoeHybridForCausalLM"],
    "model_type": "granitemoehybrid",
    "layer_types": ["attention"] * 2,
    "num_local_experts": 0,
}


def resolve(folder: Path, model: dict, flags: str) -> dict:
    from vllm import ModelRegistry
    from vllm.engine.arg_utils import AsyncEngineArgs
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    # vLLM inspects a class that it has not imported in a new process, which is slow.
    (architecture,) = model["architectures"]
    ModelRegistry.register_model(architecture, ModelRegistry.models[architecture].load_model_cls())
    (folder / "config.json").write_text(json.dumps(SMALL | model))
    parser = AsyncEngineArgs.add_cli_args(FlexibleArgumentParser())
    arguments = parser.parse_args(["--model", str(folder), "--skip-tokenizer-init", *flags.split()])
    config = AsyncEngineArgs.from_cli_args(arguments).create_engine_config()
    return {
        "dtype": str(config.model_config.dtype),
        "worker": config.parallel_config.worker_cls,
        "executor": config.parallel_config.distributed_executor_backend,
        "prefix_caching": config.cache_config.enable_prefix_caching,
        "chunked_prefill": config.scheduler_config.enable_chunked_prefill,
    }


def build_layer(options: dict) -> None:
    from vllm.config import VllmConfig, set_current_vllm_config
    from vllm.model_executor.layers.attention import Attention

    with set_current_vllm_config(VllmConfig()):
        Attention(2, 64, 0.125, prefix="layers.0", **options)


@pytest.fixture(scope="module")
def on_cpu():
    with isolated(FARSPAN_DEVICE="cpu", VLLM_NO_USAGE_STATS="1", HF_HUB_OFFLINE="1") as run:
        yield run


def test_the_platform_is_off_unless_asked_for(monkeypatch):
    for device in (None, "cuda"):
        monkeypatch.setattr(settings, "_of_process", settings.Settings(device=device))
        assert cpu_platform() is None


def test_a_hybrid_architecture_with_only_attention_gets_the_defaults(on_cpu, tmp_path):
    assert on_cpu(resolve, tmp_path, GRANITE, "") == {
        "dtype": "torch.float32",
        "worker": "farspan.engine.worker.cpu.worker.TorchCpuWorker",
        "executor": "uni",
        "prefix_caching": True,
        "chunked_prefill": True,
    }


def test_a_flag_beats_the_default(on_cpu, tmp_path):
    flags = "--dtype bfloat16 --kv-cache-dtype bfloat16 --enforce-eager"
    assert on_cpu(resolve, tmp_path, LLAMA, flags)["dtype"] == "torch.bfloat16"


@pytest.mark.parametrize(
    ("model", "flags", "reason"),
    [
        (GRANITE | {"num_local_experts": 4}, "", "mixture-of-experts"),
        (GRANITE | {"layer_types": ["mamba", "attention"]}, "", "Mamba"),
        ({"architectures": ["DeepseekV3ForCausalLM"], "model_type": "deepseek_v3"}, "", "MLA"),
        (LLAMA | {"sliding_window": 128}, "", "sliding-window"),
        (LLAMA | {"attn_logit_softcapping": 50.0}, "", "soft cap"),
        (LLAMA | {"alibi": True}, "", "ALiBi"),
        (
            LLAMA
            | {"quantization_config": {"quant_method": "fp8", "activation_scheme": "dynamic"}},
            "",
            "quantised",
        ),
        (
            LLAMA
            | {
                "quantization_config": {
                    "quant_method": "awq",
                    "bits": 4,
                    "group_size": 128,
                    "zero_point": True,
                }
            },
            "",
            "quantised",
        ),
        (LLAMA, "--quantization fp8", "quantised"),
        (LLAMA, "--runner pooling", "pooling"),
        (LLAMA, "--kv-cache-dtype fp8", "--kv-cache-dtype fp8"),
        (LLAMA, "--enable-lora", "--enable-lora"),
        (LLAMA, "--enable-prompt-embeds", "--enable-prompt-embeds"),
        (LLAMA, "--tensor-parallel-size 2", "--tensor-parallel-size"),
        (LLAMA, "-cc.mode=3", "--compilation-config"),
        (
            LLAMA,
            '--speculative-config {"method":"ngram","num_speculative_tokens":2}',
            "--speculative-config",
        ),
    ],
)
def test_an_unsupported_model_or_flag_is_refused(on_cpu, tmp_path, model, flags, reason):
    with pytest.raises(UnsupportedModel, match=reason):
        on_cpu(resolve, tmp_path, model, flags)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"per_layer_sliding_window": 64}, "sliding-window"),
        ({"logits_soft_cap": 30.0}, "soft cap"),
        ({"alibi_slopes": [0.5, 0.25]}, "ALiBi"),
        ({"sinks": [0.0, 0.0]}, "sinks"),
        ({"attn_type": "encoder_only"}, "not causal"),
    ],
)
def test_a_layer_that_the_configuration_hid_is_refused(on_cpu, options, reason):
    with pytest.raises(UnsupportedModel, match=reason):
        on_cpu(build_layer, options)
