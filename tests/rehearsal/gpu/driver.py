"""NVML and libcuda: enough of a driver that farspan and vLLM find two cards."""

import ctypes
from types import SimpleNamespace

import pynvml
import torch

CARDS = {
    "A100": SimpleNamespace(name="NVIDIA A100-SXM4-80GB", capability=(8, 0), gib=80, units=108),
    "L40S": SimpleNamespace(name="NVIDIA L40S", capability=(8, 9), gib=45, units=142),
    "H100": SimpleNamespace(name="NVIDIA H100 80GB HBM3", capability=(9, 0), gib=80, units=132),
    "B200": SimpleNamespace(name="NVIDIA B200", capability=(10, 0), gib=179, units=148),
}

LIBCUDA = "".join(
    f"int {name}() {{ return 100; /* CUDA_ERROR_NO_DEVICE */ }}\n"
    for name in ("cuGetProcAddress_v2", "cuPointerGetAttribute", "cuTensorMapEncodeTiled")
)
"""The source of a library with the symbols without which vLLM's compiled modules do not load."""


def install(card, libcuda):
    ctypes.CDLL(libcuda)
    card = CARDS[card]
    major, minor = card.capability
    properties = SimpleNamespace(multi_processor_count=card.units, major=major, minor=minor)
    torch.cuda.get_device_properties = lambda *_: properties
    _answer_as(card, pynvml)

    from vllm.third_party import pynvml as vllms_own

    _answer_as(card, vllms_own)


def _answer_as(card, nvml):
    memory = SimpleNamespace(total=card.gib << 30, free=card.gib << 30, used=0)
    vars(nvml).update(
        nvmlInit=lambda: None,
        nvmlShutdown=lambda: None,
        nvmlSystemGetDriverVersion=lambda: "580.0",
        nvmlDeviceGetCount=lambda: 2,
        nvmlDeviceGetHandleByIndex=int,
        nvmlDeviceGetUUID="GPU-{}".format,
        nvmlDeviceGetName=lambda _: card.name,
        nvmlDeviceGetCudaComputeCapability=lambda _: card.capability,
        nvmlDeviceGetMemoryInfo=lambda *_, **__: memory,
    )
