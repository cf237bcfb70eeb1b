"""Entry points that vLLM calls in each of its processes, the first before it has a platform."""

from farspan.settings import Settings


def cpu_platform() -> str | None:
    """Name our platform only when asked to: it would beat a GPU that vLLM can see."""
    if Settings().device != "cpu":
        return None
    return "farspan.engine.worker.cpu.platform.TorchCpuPlatform"


def register_attention() -> None:
    """Take FlashAttention's name, so that vLLM still picks another backend where it must."""
    settings = Settings()
    if settings.device != "cuda" or settings.kernels not in ("exact", "sparse"):
        return
    from vllm.v1.attention.backends.registry import AttentionBackendEnum, register_backend

    register_backend(
        AttentionBackendEnum.FLASH_ATTN, "farspan.engine.worker.cuda.attention.SharedPrefixBackend"
    )


def extend_engine() -> None:
    if Settings().device is not None:
        from farspan.engine import lifetime
        from farspan.engine.core import extension

        lifetime.die_with_parent()
        extension.extend()
