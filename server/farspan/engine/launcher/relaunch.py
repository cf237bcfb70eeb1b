"""Undoes a default that failed. A bad access poisons CUDA, so that takes a new process."""

import multiprocessing
import os
import sys
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import NoReturn

import psutil

from farspan.engine import lifetime
from farspan.engine.verdicts import Verdict, verdict_file
from farspan.settings import Settings

_TIER_FAULT = "FARSPAN_TIER_FAULT"
_FAULT_CHARS = 300


def consulted(settings: Settings, gpus: Sequence[str], args: Namespace, chosen: bool) -> Settings:
    """The settings in the light of an earlier verdict. `chosen` is whether --kernels was given."""
    if settings.kernels == "stock" or settings.proof == "off":
        return settings
    if spans_machines(args) and not chosen:
        _say("Attention is stock: no proof can relaunch several machines. See --kernels exact.")
        return settings.model_copy(update={"kernels": "stock"})
    if args.headless:
        return settings
    file = verdict_file(settings, gpus, args)
    if settings.proof == "always" and not settings.fallback:
        file.unlink(missing_ok=True)
    verdict = Verdict.read(file)
    if fault := settings.fallback or (verdict and verdict.fault):
        _say(
            f"Attention is stock, because --kernels {settings.kernels} failed its start-up proof: "
            f"{fault}. --proof always tries again."
        )
        return settings.model_copy(update={"kernels": "stock", "fallback": fault, "verdict": file})
    return settings.model_copy(update={"verdict": file})


@contextmanager
def on_failure(
    settings: Settings, environment: Mapping[str, str], *, default_tier: bool
) -> Iterator[None]:
    """If the server fails as it starts, start it again in `environment`, with one default less.

    A crash does not say whose fault it was. So the default offload tier goes first. If that does
    not help, it comes back and our attention goes. Last, both go.
    """
    try:
        yield
    except OSError:  # a wrong name or a port in use, before any engine ran
        raise
    except Exception as error:
        if default_tier and not lifetime.attention_ready.is_set():
            _without_tier(settings, environment, error)
        elif fault := _attention_fault(settings, error):
            _say(f"The start-up proof failed: {fault}. Starting again on stock attention.")
            kept = {name: value for name, value in environment.items() if name != _TIER_FAULT}
            _relaunch({**kept, "FARSPAN_FALLBACK": fault})
        else:
            raise


def _without_tier(settings: Settings, environment: Mapping[str, str], error: Exception) -> None:
    verdict = Verdict.read(settings.verdict) if settings.verdict else None
    if settings.verdict and verdict and verdict.fault and not settings.fallback:
        settings.verdict.unlink(missing_ok=True)  # the fault may be the tier's
    fault = " ".join(str(error).split())[:_FAULT_CHARS] or type(error).__name__
    _say(f"The server did not start: {fault}. Starting again without the default offload tier.")
    _relaunch({**environment, _TIER_FAULT: fault})


def _attention_fault(settings: Settings, error: Exception) -> str | None:
    """A `ValueError` is a wrong flag, before any engine ran."""
    if not settings.verdict or settings.fallback or isinstance(error, ValueError):
        return None
    verdict = Verdict.read(settings.verdict)
    return verdict.fault if verdict else f"the engine crashed as it started ({error})"


def _relaunch(environment: Mapping[str, str]) -> NoReturn:
    """The process keeps its id, so that whatever watches it sees one slow start."""
    left = []
    for child in multiprocessing.active_children():
        with suppress(psutil.Error):
            left += [process := psutil.Process(child.pid), *process.children(recursive=True)]
    for process in left:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(left, timeout=60)  # they hold the GPU's memory
    sys.stdout.flush()
    os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)


def spans_machines(args: Namespace) -> bool:
    return bool(
        args.headless
        or args.nnodes > 1
        or "ray" in (args.distributed_executor_backend, args.data_parallel_backend)
        or args.data_parallel_size_local not in (None, args.data_parallel_size)
        or args.data_parallel_rank is not None
    )


def _say(words: str) -> None:
    print(f"farspan: {words}", file=sys.stderr, flush=True)
