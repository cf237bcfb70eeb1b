"""Proves the attention path before the server listens, and then reports on it."""

import asyncio
from typing import Any

from farspan.engine.frontend.attention.generation import compare_generations
from farspan.engine.frontend.attention.timings import describe, publish
from farspan.engine.frontend.attention.workers import Workers
from farspan.engine.frontend.rendering import logger
from farspan.engine.verdicts import ProofFailed, Verdict
from farspan.metrics import Metrics
from farspan.settings import Settings

_PROOF_SECONDS = 900
_STOP_SECONDS = 15
"""After a failed proof there is no request to drain, only a device to release."""


async def attach(engine: Any, settings: Settings, metrics: Metrics) -> str:
    """Returns the path that runs. Raises `ProofFailed`, on which `launch` starts again."""
    workers = Workers(engine)
    running, timings = await workers.running(), await workers.timings()
    path = "sparse" if "sparse" in running else "exact" if running else "stock"
    if settings.verdict and settings.fallback:
        Verdict(path, settings.fallback).write(settings.verdict)  # stock did start
    elif settings.verdict and Verdict.read(settings.verdict) != Verdict(path, None, timings):
        fault = await _fault(engine, workers, running) if running else None
        verdict = Verdict(path, fault, timings)
        verdict.write(settings.verdict)
        if verdict.fault:
            engine.vllm_config.shutdown_timeout = _STOP_SECONDS
            raise ProofFailed(verdict.fault)
        if running:
            logger.info("Attention passed its start-up proof.")

    proven = "passed" if settings.verdict and running else "none"
    metrics.attention_path(path, "failed" if settings.fallback else proven)
    if timings:
        publish(timings, metrics)
        logger.info("Attention timing: %s.", describe(timings))
    if path == "sparse":
        await workers.drain_blocks()  # warm-up and the proof are no traffic
        logger.warning("Attention: sparse. Long prompts are read APPROXIMATELY.")
    elif path == settings.kernels:
        logger.info("Attention: %s.", path)
    elif timings and not running:
        logger.warning(
            "Attention: stock, as shared-prefix decode was not shown to be faster here. "
            "--proof always times it again."
        )
    elif settings.device == "cuda" and "FLASH_ATTN" not in (chosen := await workers.backends()):
        logger.warning(
            "Attention: stock, as vLLM chose %s for this GPU and model, and farspan's kernels "
            "extend only FLASH_ATTN.",
            " and ".join(sorted(chosen)) or "no attention backend",
        )
    else:
        logger.warning("Attention: %s, as %s covers no layer here.", path, settings.kernels)
    return path


async def _fault(engine: Any, workers: Workers, running: set[str]) -> str | None:
    try:
        async with asyncio.timeout(_PROOF_SECONDS):
            if faults := await workers.kernel_faults():
                return faults[0]
            if "exact" not in running:
                return None
            await workers.begin_trial()
            fault = await compare_generations(engine, workers)
            await workers.end_trial()
            return fault
    except TimeoutError:
        return f"the proof did not end within {_PROOF_SECONDS} s"
    except Exception as error:
        logger.exception("The engine crashed in the start-up proof")
        return f"the engine crashed in the proof ({type(error).__name__}: {error})"
