"""farspan's settings. The environment carries them to every process that vLLM starts."""

from typing import Literal

from pydantic_settings import BaseSettings, SettingsConfigDict


class Settings(BaseSettings):
    """Each field is also the environment variable `FARSPAN_<FIELD>`."""

    model_config = SettingsConfigDict(env_prefix="FARSPAN_", frozen=True, extra="forbid")

    device: Literal["cuda", "cpu"] | None = None
    """Set by `farspan serve`. While it is unset the plugins leave vLLM as it is."""

    kernels: Literal["exact", "stock"] | None = None
    """The attention path. `farspan serve` picks exact on the CPU and stock on CUDA."""
