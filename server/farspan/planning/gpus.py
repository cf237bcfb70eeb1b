"""The table of GPUs, and finding one by the name that a person gives it."""

import os
import re
import tomllib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Annotated

from pydantic import Field

from farspan.planning.quantities import PlanError, quoted
from farspan.planning.records import Record

DEFAULT_GPU = "H100 80GB"
Rate = Annotated[float, Field(ge=0.1, le=1e6)]


class Gpu(Record):
    name: Annotated[str, Field(min_length=1, max_length=80)]
    memory_gib: Rate
    tflops: Rate
    bandwidth_gbs: Rate
    link_gbs: Rate = 32
    capability: Rate = 9.0
    also: str = ""
    source: str = ""

    @property
    def batch_limits(self) -> tuple[int, int]:
        """vLLM's default tokens and requests in a step, for a server on this GPU."""
        if self.memory_gib >= 160:
            return 16384, 1024
        if self.memory_gib >= 70 and "a100" not in self.name.lower() and self.capability != 12.1:
            return 8192, 1024
        return 2048, 256


def gpu_table(file: str | os.PathLike[str] | None = None) -> tuple[Gpu, ...]:
    """The user's GPUs, from `file` or `FARSPAN_GPU_FILE`, and then ours."""
    file = file or os.environ.get("FARSPAN_GPU_FILE")
    return (_read(Path(file)) if file else ()) + _built_in()


@cache
def _built_in() -> tuple[Gpu, ...]:
    return _read(Path(__file__).with_name("gpus.toml"))


def _read(file: Path) -> tuple[Gpu, ...]:
    try:
        entries = tomllib.loads(file.read_text("utf-8-sig")).get("gpu")
        if not isinstance(entries, list) or not all(isinstance(e, dict) for e in entries):
            raise PlanError("each GPU needs a [[gpu]] table")
        return tuple(Gpu(**entry) for entry in entries)
    except OSError as error:
        raise PlanError(f"cannot read {file}: {error.strerror}") from None
    except ValueError as error:
        raise PlanError(f"{file} is no GPU table in UTF-8 TOML: {error}") from None


def find_gpu(name: str, table: Sequence[Gpu]) -> Gpu | None:
    """The first GPU whose name has all the given words. Its size and "RTX" may be left out."""
    words = _words(name) - {"nvidia"}
    for gpu in table:
        own = _words(gpu.name) - {"nvidia"}
        needed = {word for word in own if word != "rtx" and not word.endswith("gb")}
        if (needed or own) <= words <= own | _words(gpu.also):
            return gpu
    return None


def require_gpu(name: str, table: Sequence[Gpu]) -> Gpu:
    if gpu := find_gpu(name, table):
        return gpu
    known = ", ".join(dict.fromkeys(re.sub(r"( PCIe)? \d+GB", "", gpu.name) for gpu in table))
    raise PlanError(f"unknown GPU {quoted(name)}: choose from {known}, or add it with --gpu-file")


def _words(name: str) -> set[str]:
    text = re.sub(r"(?<=\d)[ _-]?g(?:i?b)?\b", "gb", name.lower().replace("_", " "))
    text = re.sub(r"(rtx|pro)(?=\d|pro)", r"\1 ", text)
    text = re.sub(r"(?<=\d00)[ -](40|80)$", r" \1gb", text)
    return set(re.findall(r"[^\W_]+", text))
