"""Finds a model's files: in a folder, beside a config file, or on the Hugging Face hub."""

import json
import os
import re
import tempfile
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from farspan.planning.quantities import PlanError, quoted, size

MAX_CONFIG_BYTES = 4 << 20
_HUB_ID = re.compile(r"(?!.*\.json$)(?:\w[\w.-]{0,95}/)?\w[\w.-]{0,95}", re.ASCII)
_QUANTIZED_NAME = re.compile(r"fp8|fp4|int[48]|awq|gptq|w[48]a\d|[48]bit", re.IGNORECASE)
_MODELOPT_FILE = "hf_quant_config.json"
_HUB_SECONDS = 10


@dataclass(frozen=True)
class Checkpoint:
    name: str
    config: Mapping[str, Any]
    location: str | None = None
    """The hub id or folder to give `farspan serve`. None if only a config is known."""

    @property
    def named_as_quantized(self) -> bool:
        return _QUANTIZED_NAME.search(Path(self.name).name) is not None


def open_checkpoint(model: str | os.PathLike[str]) -> Checkpoint:
    """As in vLLM, a path that exists beats a hub id."""
    name, path = os.fspath(model), Path(os.path.expanduser(model))  # noqa: PTH111
    if not name or not os.path.exists(path):  # noqa: PTH110  (Path.exists raises on a long name)
        if not is_hub_id(name):
            raise PlanError(f"{quoted(name)} is no file, folder or hub id such as Qwen/Qwen3-8B")
        return _from_hub(name, None)
    file = path / "config.json" if path.is_dir() else path
    config = _read(file)
    if file.name != "config.json":
        return Checkpoint(name, config)
    if (extra := file.with_name(_MODELOPT_FILE)).exists():
        config = {"quantization_config": _read(extra)} | config
    return Checkpoint(name, config, str(file.parent))


def is_hub_id(name: str) -> bool:
    return len(name) < 200 and _HUB_ID.fullmatch(name) is not None


def hub_checkpoint(name: str, *, anonymous: bool) -> Checkpoint:
    """Never reads a local path. `anonymous` sends no hub token, and leaves nothing on the disk."""
    if not is_hub_id(name):
        raise PlanError(
            f"{quoted(name)} is no hub id: send a local model's config.json as 'config'"
        )
    with tempfile.TemporaryDirectory() if anonymous else nullcontext() as scratch:
        return _from_hub(name, scratch)


def _from_hub(name: str, scratch: str | None) -> Checkpoint:
    file = hub_file(name, "config.json", scratch)
    if file is None:
        raise PlanError(f"{name} has no config.json: name a model in the transformers format")
    checkpoint = Checkpoint(name, _read(file), name)
    undeclared = checkpoint.named_as_quantized and "quantization_config" not in checkpoint.config
    if undeclared and (extra := hub_file(name, _MODELOPT_FILE, scratch)):
        return Checkpoint(name, {"quantization_config": _read(extra), **checkpoint.config}, name)
    return checkpoint


def hub_file(name: str, file: str, scratch: str | None = None) -> Path | None:
    """Download a file. Returns None if the model has no such file.

    With `scratch` it goes into that folder, no hub token is sent, and a large file is refused.
    """
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import huggingface_hub as hub
    from huggingface_hub import errors

    try:
        if scratch:
            url = hub.hf_hub_url(name, file)
            length = hub.get_hf_file_metadata(url, token=False, timeout=_HUB_SECONDS).size
            _check_size(f"{name}/{file}", length or 0)
        token = False if scratch else None
        return Path(hub.hf_hub_download(name, file, token=token, cache_dir=scratch))
    except errors.RemoteEntryNotFoundError:
        return None
    except errors.GatedRepoError:
        fault = "is gated: accept its terms on the hub and set HF_TOKEN"
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        fault = (
            "is no local path, and is missing or private on the hub: check the name and HF_TOKEN"
        )
    except PlanError:
        raise
    except Exception as error:  # the hub's client lets its HTTP library's own errors through
        status = getattr(getattr(error.__cause__ or error, "response", None), "status_code", None)
        fault = (
            f"is no local path, and the hub refused it ({status}): check the name and HF_TOKEN"
            if status
            else "is no local path, and the hub cannot be reached: check the network"
        )
    raise PlanError(f"{name} {fault}, or give its {file}")


def _read(file: Path) -> dict[str, Any]:
    try:
        with file.open("rb") as stream:
            return parse_config(str(file), stream.read(MAX_CONFIG_BYTES + 1))
    except OSError as error:
        raise PlanError(f"cannot read {file}: {error.strerror}") from None


def parse_config(name: str, data: bytes | str) -> dict[str, Any]:
    _check_size(name, len(data))
    try:
        config = json.loads(data.removeprefix("\ufeff") if isinstance(data, str) else data)
    except (ValueError, RecursionError) as error:
        raise PlanError(f"{name} is not valid JSON: {error}") from None
    if not isinstance(config, dict):
        raise PlanError(f"{name} must hold a JSON object, as a model's config.json does")
    return config


def _check_size(name: str, length: int) -> None:
    if length > MAX_CONFIG_BYTES:
        raise PlanError(f"{name} is over {size(MAX_CONFIG_BYTES)}, too large for a config.json")
