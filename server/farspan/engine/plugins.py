"""Entry points that vLLM calls in each of its processes, the first before it has a platform."""

from farspan.engine.patch_check import check_patches
from farspan.settings import process_settings


def cpu_platform() -> str | None:
    """Name our platform only when asked to: it would beat a GPU that vLLM can see."""
    if process_settings().device != "cpu":
        return None
    return "farspan.engine.worker.cpu.platform.TorchCpuPlatform"


def register_attention() -> None:
    """Take FlashAttention's name, so that vLLM still picks another backend where it must."""
    settings = process_settings()
    if settings.device != "cuda" or settings.kernels not in ("exact", "sparse"):
        return
    from vllm.v1.attention.backends.registry import AttentionBackendEnum, register_backend

    register_backend(
        AttentionBackendEnum.FLASH_ATTN, "farspan.engine.worker.cuda.attention.SharedPrefixBackend"
    )


def extend_engine() -> None:
    """vLLM does not say whether this process is a core or a worker, and one can be both."""
    settings = process_settings()
    if settings.device is None:
        return
    check_patches("core", "worker", settings.device)
    from farspan.engine import lifetime
    from farspan.engine.core import extension
    from farspan.engine.worker import questions

    lifetime.die_with_parent()
    extension.extend(settings)
    questions.extend()
    if settings.device == "cuda" and settings.kernels in ("exact", "sparse"):
        from farspan.engine.worker.cuda import tuning

        tuning.extend()
