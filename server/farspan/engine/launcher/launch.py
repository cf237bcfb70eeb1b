"""Starts `vllm serve` with farspan's plugins and defaults."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib.metadata import entry_points
from typing import Any

import pynvml

from farspan.engine import lifetime
from farspan.engine.cpu_environment import CPU_ENVIRONMENT
from farspan.engine.launcher import relaunch
from farspan.engine.patch_check import check_patches
from farspan.errors import FarspanError
from farspan.settings import Settings, use_settings

DEFAULT_MODELS = {"cuda": "Qwen/Qwen3-4B-Instruct-2507", "cpu": "ibm-granite/granite-4.0-350m"}
_TOOL_PARSERS = {DEFAULT_MODELS["cuda"]: "hermes", DEFAULT_MODELS["cpu"]: "granite4"}
_GATE = "farspan.api.gate.Gate"
_LONGEST_THAT_FITS = -1
_DRAIN_SECONDS = 120
_MOST_REQUESTS = 4096


def serve(settings: Settings, vllm_flags: Sequence[str]) -> None:
    gpus, chosen, given = list_gpus(), settings.kernels is not None, dict(os.environ)
    settings = resolved(settings, len(gpus))
    if settings.device == "cpu":
        why = "No NVIDIA GPU was found" if not gpus else "FARSPAN_DEVICE is cpu"
        print(f"farspan: {why}, so the engine runs on the CPU, slowly.", file=sys.stderr)
    os.environ.update(environment(settings, given))
    use_settings(settings)
    check_patches("launcher")

    # vLLM reads its environment, and picks its platform, as it is imported.
    from vllm.entrypoints.cli.serve import ServeSubcommand
    from vllm.entrypoints.common.startup import cli_env_setup
    from vllm.logger import configure_logging_from_args

    from farspan.engine.launcher import offload

    cli_env_setup()  # type: ignore[no-untyped-call]
    args = parse_flags(vllm_flags, str(settings.device))
    if settings.keys and not args.allowed_media_domains:
        args.allowed_media_domains = ["invalid"]  # tenants may not have the server fetch any URL
    configure_logging_from_args(args)
    command = ServeSubcommand()
    try:
        command.validate(args)
        default_tier = False
        if settings.device == "cuda":
            default_tier, words = offload.size_tier(args, settings)
            print(f"farspan: {words}", file=sys.stderr)
        # A tier changes the KV layout, so a verdict is of a server with one, or without.
        settings = relaunch.consulted(settings, gpus, args, chosen)
        if default_tier:
            offload.pin_in_background(args)
        os.environ.update(settings.environment())
        use_settings(settings)
        with relaunch.on_failure(settings, given, default_tier=default_tier):
            command.cmd(args)
    except (OSError, ValueError) as error:  # a wrong model name or flag, a port in use
        raise FarspanError(f"cannot serve {args.model}: {error}") from error
    if lifetime.engine_died.is_set():
        raise FarspanError("the engine died: see the error above")


def count_gpus() -> int:
    return len(list_gpus())


def list_gpus() -> list[str]:
    """Each one's name and driver. By NVML, which leaves CUDA uninitialised in this process."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return []
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return []
    try:
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        driver = pynvml.nvmlSystemGetDriverVersion()
        return [f"{pynvml.nvmlDeviceGetName(handle)}, driver {driver}" for handle in handles]
    finally:
        pynvml.nvmlShutdown()


def resolved(settings: Settings, gpus: int) -> Settings:
    if settings.device == "cuda" and not gpus:
        raise FarspanError("FARSPAN_DEVICE is cuda, but no NVIDIA GPU is visible")
    device = settings.device or ("cuda" if gpus else "cpu")
    proof = settings.proof or ("once" if device == "cuda" else "off")
    chosen = {"device": device, "kernels": settings.kernels or "exact", "proof": proof}
    return settings.model_copy(update=chosen)


def environment(settings: Settings, given: dict[str, str]) -> dict[str, str]:
    """What the user has set beats our defaults, but not what farspan needs in order to run."""
    defaults = {
        "VLLM_NO_USAGE_STATS": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "VLLM_CACHE_ROOT": str(settings.home.expanduser() / "vllm"),
        **(CPU_ENVIRONMENT if settings.device == "cpu" else {}),
    }
    needed = {"VLLM_USE_RUST_FRONTEND": "0", "VLLM_PLUGINS": _plugins(given.get("VLLM_PLUGINS"))}
    return defaults | given | needed | settings.environment()


def _plugins(chosen: str | None) -> str:
    """An endpoint plugin loads only if it is listed, and the list filters all other plugins."""
    installed = entry_points()
    points = [
        p for g in installed.groups if g.startswith("vllm.") for p in installed.select(group=g)
    ]
    ours = {point.name for point in points if point.module.startswith("farspan.")}
    stock = {point.name for point in points if point.group != "vllm.endpoint_plugins"}
    return ",".join(sorted(ours | (stock if chosen is None else set(chosen.split(",")))))


def parse_flags(flags: Sequence[str], device: str) -> argparse.Namespace:
    """Our choices are the parser's defaults, so a user's flag or config file beats them."""
    from vllm.entrypoints.cli.serve import ServeSubcommand
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    parser: Any = FlexibleArgumentParser(prog="farspan")  # type: ignore[no-untyped-call]
    ServeSubcommand().subparser_init(parser.add_subparsers(dest="subparser")).set_defaults(
        model=DEFAULT_MODELS[device],
        host="127.0.0.1",
        enable_prompt_tokens_details=True,
        enable_auto_tool_choice=None,
        shutdown_timeout=_DRAIN_SECONDS,
        max_num_queued_reqs=_MOST_REQUESTS,
        **({"max_model_len": _LONGEST_THAT_FITS} if device == "cuda" else {}),
    )
    if flags and flags[0].startswith("-") and not _names_model(flags):
        flags = [DEFAULT_MODELS[device], *flags]  # vLLM wants it first beside some flags
    args: argparse.Namespace = parser.parse_args(["serve", *flags])
    if args.grpc:
        raise FarspanError("--grpc bypasses the HTTP server, where compaction and keys live")
    args.model = args.model_tag or args.model
    args.tool_call_parser = args.tool_call_parser or _TOOL_PARSERS.get(args.model)
    if args.enable_auto_tool_choice is None:
        args.enable_auto_tool_choice = args.tool_call_parser is not None
    if args.api_server_count is None and not args.headless:
        args.api_server_count = 1  # checkpoints, and responses in memory, are one process's
    args.middleware = [*args.middleware, _GATE]
    return args


def _names_model(flags: Sequence[str]) -> bool:
    """Whether vLLM can be left to find the model among these flags."""
    names = {flag.partition("=")[0].replace("_", "-") for flag in flags}
    return "--served-model-name" not in names or bool(names & {"--model", "--config"})
