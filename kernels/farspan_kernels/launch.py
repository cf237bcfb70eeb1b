"""What the Triton kernels cover, and how they are launched on a given GPU."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

DTYPES = (torch.bfloat16, torch.float16)
FP8 = torch.float8_e4m3fn
"""Shared-prefix decode also reads this, from sm_89 on."""
HEAD_SIZES = (64, 128, 256)


@dataclass(frozen=True)
class Gpu:
    multiprocessors: int
    shared_bytes: int
    """The most shared memory that one program may have."""

    @property
    def is_roomy(self) -> bool:
        """As an H100, with 227 KiB. An A100 has 163 KiB, and most other cards 99."""
        return self.shared_bytes >= 200 * 1024


@cache
def gpu_of(device: torch.device) -> Gpu:
    if device.type != "cuda":  # Triton's interpreter
        return Gpu(2, 227 * 1024)
    properties: Any = torch.cuda.get_device_properties(device)  # its stub lacks the second field
    return Gpu(properties.multi_processor_count, properties.shared_memory_per_block_optin)


@dataclass(frozen=True)
class Launch:
    tile_keys: int
    warps: int
    stages: int
    """Triton divides the stages after the first among the loads that lead to a tile's address."""

    @property
    def options(self) -> dict[str, int]:
        return {"TILE_KEYS": self.tile_keys, "num_warps": self.warps, "num_stages": self.stages}
