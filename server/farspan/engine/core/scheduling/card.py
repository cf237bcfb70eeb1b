"""Asks the workers for their GPU. Reading it in the core would start CUDA in that process."""

from typing import Any

from vllm.logger import init_logger
from vllm.platforms import current_platform

from farspan.engine.core.scheduling.waves import Card

logger = init_logger("vllm.farspan")


def ask_for_card(core: Any) -> Card | None:
    """None if the workers' GPUs differ, or cannot be read."""
    cards = set(core.collective_rpc(_read_card))
    return cards.pop() if len(cards) == 1 else None


def _read_card(worker: Any) -> Card | None:
    try:
        index = worker.device.index or 0
        capability: Any = current_platform.get_device_capability(index)
        return Card(current_platform.num_compute_units(index), capability.major)
    except Exception as error:  # a worker of the user's own must still start
        logger.warning("Prefill chunks keep vLLM's size, as the GPU cannot be read: %s", error)
        return None
