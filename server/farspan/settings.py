"""farspan's settings. The environment carries them to every process that vLLM starts."""

import difflib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from farspan.errors import FarspanError

Compaction = Literal["default", "window", "clear", "off"]
Depth = Literal["deep", "light"]
_Text = Annotated[str, Field(min_length=1)]
_NOTES_CHARS = 1_000_000
_PREFIX = "FARSPAN_"
_OTHER_VARIABLES = "API_KEY", "GRADER_API_KEY", "GPU_FILE", "CODEX", "SOAK_ROUNDS", "TRANSCRIPTS"
"""Read by the clients, the planner and the tests."""
_KUBERNETES = re.compile(r"(?:\w+_)?(?:PORT\w*|SERVICE_\w+)")
"""What a pod is given for each Service whose name starts with `farspan`."""


class Settings(BaseSettings):
    """The operator's. Each field is also the environment variable `FARSPAN_<FIELD>`."""

    model_config = SettingsConfigDict(env_prefix=_PREFIX, frozen=True, extra="forbid")

    home: Path = Field(default_factory=lambda: Path.home() / ".farspan")

    device: Literal["cuda", "cpu"] | None = None
    """Set by `farspan serve`. While it is unset the plugins leave vLLM as it is."""

    kernels: Literal["exact", "stock", "sparse"] | None = None
    """The attention path. `farspan serve` picks exact."""
    sparse_threshold: float = Field(default=0.1, ge=0, le=1)
    proof: Literal["once", "always", "off"] | None = None
    """`farspan serve` picks once on CUDA, and off on the CPU."""
    verdict: Path | None = None
    """Set by `farspan serve`: the file for the proof's verdict, if there is to be one."""
    fallback: str | None = None
    """Set by `farspan serve`: why the proof failed."""
    tier_fault: str | None = None
    """Set by `farspan serve`: how a start with the default offload tier failed."""

    keys: Path | None = None
    """The file of named tenants."""

    compaction: Compaction = "default"
    compaction_threshold: PositiveInt | None = None
    compaction_keep: NonNegativeInt | None = None
    memory: Literal["model", "verbatim"] = "model"
    background: Literal["on", "off"] = "on"
    recall_tokens: NonNegativeInt | None = None
    recall_depth: Depth = "deep"
    recall_model: str | None = None
    prose_model: str | None = None
    checkpoint_cache_mib: PositiveInt = 512
    retention_share: float = Field(default=0.5, ge=0, le=0.9)
    tenant_retention_share: float | None = Field(default=None, ge=0, le=0.9)
    scheduling: Literal["fair", "stock"] = "fair"
    max_body_mib: PositiveInt = 64
    max_items: PositiveInt = 100_000
    keep_alive_seconds: float = Field(default=10, gt=0, le=86_400)

    secret: str | None = Field(default=None, repr=False)
    """Seals compaction items. Without it, a secret is made once and kept under `home`."""
    store_url: str | None = Field(default=None, repr=False)
    store_default: Literal["memory", "database", "off"] = "memory"
    """Where a response is kept if its request has no `store` field."""
    store_days: float = Field(default=30, gt=0, allow_inf_nan=False)
    store_mib: PositiveInt = 4096
    store_memory_mib: PositiveInt = 256

    def environment(self) -> dict[str, str]:
        values = self.model_dump(exclude_none=True)
        return {f"{_PREFIX}{name.upper()}": str(value) for name, value in values.items()}


_of_process: Settings | None = None


def process_settings() -> Settings:
    """This process's, read once. It is for what vLLM builds: all else is handed its settings."""
    global _of_process
    _of_process = _of_process or Settings()
    return _of_process


def use_settings(settings: Settings) -> None:
    """The launcher's process becomes the API server, and need not read back what it exported."""
    global _of_process
    _of_process = settings


def check_variables(names: Iterable[str]) -> None:
    """Refuse a `FARSPAN_` variable that nothing reads: a typo could start a server with no keys."""
    known = [*map(str.upper, Settings.model_fields), *_OTHER_VARIABLES]
    for name in sorted(names):
        own = name.upper().removeprefix(_PREFIX)
        if name.upper().startswith(_PREFIX) and own not in known and not _KUBERNETES.fullmatch(own):
            nearest = difflib.get_close_matches(own, known, n=1, cutoff=0)[0]
            raise FarspanError(
                f"{name} is not a setting. The nearest is {_PREFIX}{nearest}: rename or unset it"
            )


class RequestOptions(BaseModel):
    """The client's: the `farspan` field of a request, in any protocol."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    compaction: Compaction | None = None
    threshold: PositiveInt | None = None
    keep: NonNegativeInt | None = None
    recall: NonNegativeInt | None = None
    recall_depth: Depth | None = None
    shorten_newest: bool = False
    pin: list[_Text] = Field(default=[], max_length=64)
    optional: list[_Text] = Field(default=[], max_length=64)
    importance: dict[_Text, Annotated[float, Field(gt=0, le=100)]] = Field(
        default={}, max_length=64
    )
    notes: list[_Text] = Field(default=[], max_length=4096)

    @field_validator("notes")
    @classmethod
    def _bounded(cls, notes: list[str]) -> list[str]:
        if (chars := sum(map(len, notes))) > _NOTES_CHARS:
            raise ValueError(f"{chars} characters > {_NOTES_CHARS} maximum")
        return notes


def complaint(fault: Mapping[str, Any]) -> str:
    """One of pydantic's faults on one line: the field's name and what is wrong with it."""
    return f"{'.'.join(map(str, fault['loc'])) or 'the value'}: {fault['msg']}"
