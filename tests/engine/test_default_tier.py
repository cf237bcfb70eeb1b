"""The default offload tier: its size, other servers' tiers, and a start that fails with it."""

import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from engine.test_launch import run_parser
from farspan.engine import lifetime
from farspan.engine.launcher import host_memory, relaunch
from farspan.engine.verdicts import Verdict
from farspan.settings import Settings

GIB = 1 << 30
SIZE_TIER = """
import copy, json, sys
from types import SimpleNamespace
from vllm import ModelRegistry
from vllm.config import VllmConfig
from farspan.engine.launcher import host_memory, offload
from farspan.engine.launcher.launch import parse_flags
from farspan.settings import Settings

for name in "LlamaForCausalLM", "OPTForCausalLM":  # or vLLM would inspect each in a new process
    ModelRegistry.register_model(name, ModelRegistry.models[name].load_model_cls())
assert min(host_memory.free_bytes()) > 0
offload.current_platform = SimpleNamespace(
    get_device_name=lambda: "NVIDIA H100", get_device_total_memory=lambda: 80 << 30
)
model, host_memory.SHM_PATH, *cases = json.loads(sys.argv[1])
found, plain = [], parse_flags([model, "--skip-tokenizer-init"], "cpu")
for free, shared, flags in cases:
    host_memory.free_bytes = lambda: (free << 30, shared << 30)
    host_memory._held.clear()
    args, settings = copy.deepcopy(plain), Settings(**flags.pop("settings", {}))
    vars(args).update(flags)
    ours, _ = offload.size_tier(args, settings)
    found.append([args.kv_offloading_size and round(args.kv_offloading_size), ours])

offload.pin_in_background(plain)
assert not plain.kv_transfer_config.is_kv_consumer
plain.cache_config, plain.kv_offloading_size = plain, 1
VllmConfig._post_init_kv_transfer_config(plain)
assert plain.kv_transfer_config.kv_connector == "OffloadingConnector"
assert plain.kv_transfer_config.kv_connector_extra_config["async_init"]
print(json.dumps(found))
"""


def write_model(folder, architecture, kind):
    """Of Llama 8B's size, which leaves an 80 GiB card a pool of 60.4."""
    config = {"architectures": [architecture], "model_type": kind, "torch_dtype": "bfloat16"}
    config |= {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32}
    config |= {"num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256}
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    return str(folder)


def test_the_tier_holds_one_to_two_pools_unless_a_flag_decides(tmp_path):
    model = write_model(tmp_path / "llama", "LlamaForCausalLM", "llama")
    unknown = write_model(tmp_path / "opt", "OPTForCausalLM", "opt")
    small, none = {"kv_cache_memory_bytes": 5 * GIB}, [None, False]
    ruled_out = [
        {"kv_offloading_size": 0},
        {"kv_transfer_config": "theirs"},
        {"enable_prefix_caching": False},
        {"runner": "pooling"},
        {"use_replayssm": True},
        {"kv_offloading_backend": "lmcache"},
        {"nnodes": 2},
        {"api_server_count": 2},
        {"model": unknown},
        {"settings": {"retention_share": 0}},
        {"settings": {"tier_fault": "it crashed"}},
    ]
    cases = [
        ((1000, 1000, {}), [121, True]),
        ((200, 200, {}), [100, True]),
        ((1000, 100, {}), [75, True]),
        ((64, 32, {}), none),  # 24 GiB, which is less than the pool
        ((1000, 0, {}), none),  # a container's default /dev/shm
        ((64, 32, small), [10, True]),
        ((1000, 1000, small | {"tensor_parallel_size": 4}), [40, True]),
        ((300, 300, {"data_parallel_size": 2}), [75, True]),
        ((8, 8, {"kv_offloading_size": 7, "settings": {"tier_fault": "x"}}), [7, False]),
        *(((1000, 1000, flags), none) for flags in ruled_out),
    ]
    given, expected = zip(*cases, strict=True)
    assert run_parser(SIZE_TIER, [model, str(tmp_path), *given]) == list(expected)


@pytest.fixture
def shm(tmp_path, monkeypatch):
    monkeypatch.setattr(host_memory, "SHM_PATH", str(tmp_path))
    monkeypatch.setattr(host_memory, "free_bytes", lambda: (200, 200))
    monkeypatch.setattr(host_memory, "_held", [])
    return tmp_path


def take(most):
    with host_memory.room() as room:
        host_memory.claim(size := min(room, most))
    return size


def test_servers_that_start_together_share_half_of_the_memory(shm):
    with ThreadPoolExecutor(8) as servers:
        assert sorted(servers.map(take, [40] * 8)) == [0] * 5 + [20, 40, 40]


def test_the_claim_of_a_killed_server_ends_with_it(shm):
    hold = (
        "import fcntl, sys; fcntl.flock(f := open(sys.argv[1], 'w'), 2); print(flush=True); input()"
    )
    words = [sys.executable, "-c", hold, shm / "farspan-tier-70-x"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        server.stdout.readline()
        with host_memory.room() as room:
            assert room == 30
        server.kill()
    with host_memory.room() as room:
        assert (room, list(shm.iterdir())) == (100, [])


@pytest.fixture
def starts(tmp_path, monkeypatch):
    """Starts a server until it runs or gives up. Returns each start's attention and tier."""
    monkeypatch.setattr(lifetime, "attention_ready", threading.Event())

    def starts(start, kernels="exact", users_tier=False):
        tried, environments = [], [{}]
        monkeypatch.setattr(relaunch, "_relaunch", environments.append)
        while environments:
            given = environments.pop()
            fallback, ours = given.get("FARSPAN_FALLBACK"), "FARSPAN_TIER_FAULT" not in given
            path, tier = "stock" if fallback else kernels, users_tier or ours
            file = tmp_path / f"tier-{tier}" if kernels != "stock" else None
            settings = Settings(kernels=path, verdict=file, fallback=fallback)
            tried.append((path, tier))
            default = ours and not users_tier
            with suppress(Exception), relaunch.on_failure(settings, given, default_tier=default):
                start(path, tier, file)
        return tried

    return starts


def fails_if(condition, error=RuntimeError):
    def start(path, tier, file):
        if condition(path, tier):
            raise error("it crashed")

    return start


@pytest.mark.parametrize("kernels", ["exact", "stock"])
@pytest.mark.parametrize("error", [RuntimeError, ValueError])
def test_a_tier_that_fails_is_dropped_and_attention_stays(starts, tmp_path, kernels, error):
    Verdict("exact").write(tmp_path / "tier-True")  # an earlier start passed
    tried = starts(fails_if(lambda path, tier: tier, error), kernels)
    assert tried == [(kernels, True), (kernels, False)]


def test_a_proof_that_the_tier_broke_is_not_remembered(starts, tmp_path):
    def start(path, tier, file):
        if tier:
            Verdict(path, "the engine crashed in the proof").write(file)
            raise RuntimeError

    assert starts(start) == [("exact", True), ("exact", False)]
    assert not list(tmp_path.iterdir())


def test_the_tier_comes_back_if_attention_was_at_fault(starts):
    tried = starts(fails_if(lambda path, tier: path == "exact"))
    assert tried == [("exact", True), ("exact", False), ("stock", True)]


def test_the_last_start_is_stock_vllms(starts):
    assert starts(fails_if(lambda *_: True))[3:] == [("stock", False)]


def test_a_users_tier_is_kept(starts):
    tried = starts(fails_if(lambda path, tier: tier), users_tier=True)
    assert tried == [("exact", True), ("stock", True)]


def test_a_busy_port_or_a_later_crash_keeps_the_tier(starts):
    assert len(starts(fails_if(lambda *_: True, OSError))) == 1
    lifetime.attention_ready.set()
    assert len(starts(fails_if(lambda *_: True), "stock")) == 1
