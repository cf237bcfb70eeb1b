"""vLLM's CUDA platform, with its tensors in host memory and Triton in its interpreter."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import torch
import triton.language as tl
from pydantic.dataclasses import rebuild_dataclass
from triton.backends import backends
from triton.runtime import autotuner, interpreter


def returning(value):
    return staticmethod(lambda *_, **__: value)


def install():
    _interpret_triton()
    _move_platform()
    _fill_in_torch()
    _configure_as_cuda()


def _interpret_triton():
    backends["nvidia"].driver.is_active = returning(True)  # or vLLM turns Triton off
    autotuner.Autotuner.prune_configs = lambda self, _: self.configs[:1]
    autotuner.Autotuner._bench = returning([0.0])
    np.nanargmax = np.argmax  # a warm-up may sample from NaNs, at which a GPU does not raise

    # The rest is for speed. The interpreter would check each sum of integers for overflow, and
    # would patch the whole language again at each call of one Triton function from another.
    builder = interpreter.interpreter_builder
    builder.options = replace(builder.options, sanitize_overflow=False)
    interpreter._patch_lang(SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
    interpreter._patch_lang = returning(SimpleNamespace(restore=returning(None)))


def _move_platform():
    from vllm.platforms import current_platform

    platform = type(current_platform)
    assert platform.__name__ == "NvmlCudaPlatform"
    platform.device_type, platform.dispatch_key, platform.dist_backend = "cpu", "CPU", "gloo"
    answers = {
        "device_count": 2,
        "num_compute_units": 2,
        "set_device": None,
        "manual_seed_all": None,
        "get_current_memory_usage": 0,
        "get_global_graph_pool": (0, 0),
        "is_pin_memory_available": False,
        "is_arch_support_pdl": False,
        "use_custom_allreduce": False,
        "use_custom_op_collectives": False,
        "opaque_attention_op": False,
        "get_device_communicator_cls": "rehearsal.gpu.worker.Communicator",
    }
    for name, answer in answers.items():
        setattr(platform, name, returning(answer))


def _configure_as_cuda():
    """The tensors' device is the CPU, but code that asks for the kind of device is told CUDA."""
    from vllm.config import DeviceConfig

    def resolve(config):
        config.device, config.device_type = torch.device("cpu"), "cuda"

    DeviceConfig.__post_init__ = resolve
    rebuild_dataclass(DeviceConfig, force=True)
    assert DeviceConfig().device_type == "cuda"


def _fill_in_torch():
    from vllm.v1.worker.cpu import shm  # importing it replaces torch's streams and events
    from vllm.v1.worker.gpu import buffer_utils

    buffer_utils.is_uva_available = returning(True)
    shm._EventPlaceholder.elapsed_time = returning(1.0)
    stream = torch.cuda.Stream()
    torch.cuda.current_stream = torch.accelerator.current_stream = returning(stream)
    torch.accelerator.memory_stats = returning({})
    for name in ("current_device_index", "set_device_index", "reset_peak_memory_stats"):
        setattr(torch.accelerator, name, returning(0))
    for name in ("memory_allocated", "memory_reserved", "max_memory_allocated"):
        setattr(torch.accelerator, name, returning(0))
