"""The hardware and the packages of the machine that a benchmark runs on."""

import os
import platform
import re
import subprocess
from collections import Counter
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

_PACKAGES = "farspan", "vllm", "torch", "triton", "transformers"


def gpu_names() -> list[str]:
    """Of the visible GPUs, by the driver's own tool, which needs no Python package."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible in ("", "-1"):
        return []
    command = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    command += [f"--id={visible}"] if visible else []
    try:
        listed = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    return listed.stdout.strip().splitlines()


def hardware() -> str:
    gpus = (f"{count} × {name}" for name, count in Counter(gpu_names()).items())
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return ", ".join([*gpus, _processor(), f"{os.cpu_count()} cores", f"{memory:.0f} GiB"])


def versions() -> dict[str, str]:
    """A package that is not installed is left out."""
    found = {"python": platform.python_version()}
    for name in _PACKAGES:
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found


def _processor() -> str:
    with suppress(OSError):
        if named := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return named[1].strip()
    return platform.machine()
