import json
import os
import subprocess
import sys

import pytest

from farspan.engine.launcher.launch import environment, resolved
from farspan.errors import FarspanError
from farspan.settings import Settings

# vLLM picks its platform once per process, so its parser is built in a process of its own.
PARSE = """
import json, sys
from farspan.engine.launcher.launch import parse_flags
names = "model host max_model_len tool_call_parser enable_auto_tool_choice".split()
parsed = [parse_flags(flags, device) for device, *flags in json.loads(sys.argv[1])]
print(json.dumps([[getattr(args, name) for name in names] for args in parsed]))
"""


def test_the_kernels_are_exact_and_on_a_gpu_they_are_proven():
    cpu, gpu = resolved(Settings(), gpus=0), resolved(Settings(), gpus=1)
    assert (cpu.kernels, cpu.proof, gpu.kernels, gpu.proof) == ("exact", "off", "exact", "once")
    assert resolved(Settings(kernels="stock"), gpus=1).kernels == "stock"
    with pytest.raises(FarspanError, match="no NVIDIA GPU"):
        resolved(Settings(device="cuda"), gpus=0)


def test_the_environment_sends_nothing_and_loads_our_plugins():
    settings = resolved(Settings(compaction="off"), gpus=0)
    plain = environment(settings, {})
    assert plain["VLLM_NO_USAGE_STATS"] == plain["HF_HUB_DISABLE_TELEMETRY"] == "1"
    assert plain["FARSPAN_COMPACTION"] == "off"
    assert {"farspan_api", "lora_filesystem_resolver"} <= set(plain["VLLM_PLUGINS"].split(","))

    chosen = environment(settings, {"VLLM_PLUGINS": "theirs", "VLLM_CACHE_ROOT": "/cache"})
    assert chosen["VLLM_CACHE_ROOT"] == "/cache"
    assert {"farspan_api", "theirs"} <= set(chosen["VLLM_PLUGINS"].split(","))
    assert "lora_filesystem_resolver" not in chosen["VLLM_PLUGINS"]


def run_parser(script, cases):
    printed = subprocess.check_output(
        [sys.executable, "-c", script, json.dumps(list(cases))],
        env=environment(resolved(Settings(), gpus=0), dict(os.environ)),
    )
    return json.loads(printed.splitlines()[-1])


def test_a_users_flag_beats_our_default(tmp_path):
    (config := tmp_path / "serve.yaml").write_text("model: mine\nhost: '::1'\nmax-model-len: 99\n")
    qwen, granite, local = (
        "Qwen/Qwen3-4B-Instruct-2507",
        "ibm-granite/granite-4.0-350m",
        "127.0.0.1",
    )
    cases = {
        ("cuda",): [qwen, local, -1, "hermes", True],
        ("cpu", "--served-model-name", "a"): [granite, local, None, "granite4", True],
        ("cpu", "--no-enable-auto-tool-choice"): [granite, local, None, "granite4", False],
        ("cuda", "mine", "--max_model_len=4K", "--host", "::1"): ["mine", "::1", 4096, None, False],
        ("cpu", "mine", "--tool-call-parser", "hermes"): ["mine", local, None, "hermes", True],
        ("cuda", "--config", str(config)): ["mine", "::1", 99, None, False],
    }
    assert run_parser(PARSE, cases) == list(cases.values())
