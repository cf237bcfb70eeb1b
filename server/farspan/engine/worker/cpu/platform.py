"""vLLM's CPU platform, steered away from Triton and from operators that the wheel lacks."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from vllm.platforms.cpu import CpuPlatform
from vllm.platforms.interface import CpuArchEnum

from farspan.engine.cpu_environment import CPU_ENVIRONMENT
from farspan.engine.worker.cpu.support import check_layer, check_model, refuse

# vLLM imports this module while it resolves its platform, so most of vLLM cannot be imported yet.
if TYPE_CHECKING:
    from vllm.config import VllmConfig
    from vllm.utils.argparse_utils import FlexibleArgumentParser
    from vllm.v1.attention.backends.registry import AttentionBackendEnum
    from vllm.v1.attention.selector import AttentionSelectorConfig


class TorchCpuPlatform(CpuPlatform):
    simple_compile_backend = "eager"

    @classmethod
    def get_cpu_architecture(cls) -> CpuArchEnum:
        """Every architecture that vLLM knows selects compiled operators or Triton."""
        return CpuArchEnum.OTHER

    @classmethod
    def uses_standalone_cpu_model_runner(cls) -> bool:
        return True

    @classmethod
    def import_kernels(cls) -> None:
        """The wheel's libraries are for CUDA. The worker installs torch versions."""

    @classmethod
    def register_triton_kernel_overrides(cls) -> None:
        """No Triton kernel runs here."""

    @classmethod
    def opaque_attention_op(cls) -> bool:
        return False

    @classmethod
    def pre_register_and_update(cls, parser: FlexibleArgumentParser | None = None) -> None:
        if parser is not None:
            parser.set_defaults(dtype="float32")

    @classmethod
    def verify_quantization(cls, quant: str) -> None:
        refuse(f"quantised weights ({quant})")

    @classmethod
    def apply_config_platform_defaults(cls, vllm_config: VllmConfig) -> None:
        from vllm.config import CompilationMode

        check_model(vllm_config)
        vllm_config.compilation_config.mode = CompilationMode.NONE
        vllm_config.compilation_config.custom_ops = ["none"]
        vllm_config.kernel_config.enable_jit_warmup = False

    @classmethod
    def check_and_update_config(cls, vllm_config: VllmConfig) -> None:
        for name, value in CPU_ENVIRONMENT.items():
            os.environ.setdefault(name, value)
        parallel = vllm_config.parallel_config
        if parallel.worker_cls == "auto":
            parallel.worker_cls = "farspan.engine.worker.cpu.worker.TorchCpuWorker"
        # No model here has this cache; any other value only earns a warning about it.
        vllm_config.cache_config.mamba_ssm_cache_dtype = "float32"
        executor = parallel.distributed_executor_backend
        super().check_and_update_config(vllm_config)
        # vLLM moves the worker to a process of its own to bind its threads, which we do not.
        parallel.distributed_executor_backend = executor

    @classmethod
    def get_attn_backend_cls(
        cls,
        selected_backend: AttentionBackendEnum,
        attn_selector_config: AttentionSelectorConfig,
        num_heads: int | None = None,
    ) -> str:
        check_layer(attn_selector_config)
        return "farspan.engine.worker.cpu.attention.TorchAttentionBackend"
