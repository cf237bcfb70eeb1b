"""Asks the workers for their GPU. Reading it in the core would start CUDA in that process."""

from typing import Any

from vllm.logger import init_logger

from farspan.engine.core.scheduling.waves import Card

logger = init_logger("vllm.farspan")


def ask_for_card(core: Any) -> Card | None:
    """None if the workers' GPUs differ, or cannot be read."""
    cards = set(core.collective_rpc(_read_card))
    return cards.pop() if len(cards) == 1 else None


def _read_card(worker: Any) -> Card | None:
    import torch

    try:
        properties = torch.cuda.get_device_properties(worker.device)
        return Card(properties.multi_processor_count, properties.major)
    except Exception as error:  # a worker of the user's own must still start
        logger.warning("Prefill chunks keep vLLM's size, as the GPU cannot be read: %s", error)
        return None
