"""The attention backend that vLLM picks on each card, with farspan's plugin loaded."""

import os

import pytest

from isolated import isolated
from rehearsal import engines, gpu
from rehearsal.gpu import driver

OURS = "farspan.engine.worker.cuda.attention.SharedPrefixBackend"
FLASHINFER = "vllm.v1.attention.backends.flashinfer.FlashInferBackend"


def choose(card, named):
    """The backend's class, and the version of FlashAttention that ours would extend."""
    import torch
    from vllm.config import VllmConfig, set_current_vllm_config
    from vllm.platforms import current_platform
    from vllm.plugins import load_general_plugins
    from vllm.v1.attention.backends.fa_utils import get_flash_attn_version
    from vllm.v1.attention.backends.registry import AttentionBackendEnum
    from vllm.v1.attention.selector import AttentionSelectorConfig

    driver.install(card, os.environ["REHEARSAL_LIBCUDA"])
    current_platform.get_device_capability.cache_clear()
    load_general_plugins()
    layer = AttentionSelectorConfig(128, torch.bfloat16, "auto", None)
    with set_current_vllm_config(VllmConfig()):
        backend = current_platform.get_attn_backend_cls(
            named and AttentionBackendEnum[named], layer
        )
        return backend, get_flash_attn_version()


def install():
    gpu.install()


@pytest.fixture(scope="module")
def run(libcuda, tmp_path_factory):
    environment = engines.environment("H100", libcuda, tmp_path_factory.mktemp("home"))
    with isolated(**environment, FARSPAN_DEVICE="cuda", FARSPAN_KERNELS="exact") as run:
        run(install)
        yield run


@pytest.mark.parametrize(
    ("card", "named", "backend", "version"),
    [
        ("A100", None, OURS, 2),
        ("L40S", None, OURS, 2),
        ("H100", None, OURS, 3),
        ("B200", None, FLASHINFER, 4),
        ("B200", "FLASH_ATTN", OURS, 4),
    ],
)
def test_the_backend_of_each_card(run, card, named, backend, version):
    assert run(choose, card, named) == (backend, version)
