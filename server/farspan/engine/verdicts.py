"""What a proof and a timing found, kept in a file for each GPU, model and set of versions."""

import hashlib
import json
import os
import tempfile
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter, with_config

from farspan.errors import FarspanError
from farspan.settings import Settings

_PACKAGES = "farspan", "vllm", "torch", "triton"
_FLAGS = (
    *("model", "revision", "hf_overrides", "dtype", "quantization", "kv_cache_dtype"),
    *("block_size", "max_model_len", "max_num_seqs", "enable_prefix_caching"),
    *("tensor_parallel_size", "pipeline_parallel_size", "data_parallel_size"),
    *("speculative_config", "attention_backend", "attention_config"),
    *("enforce_eager", "compilation_config"),
)
"""Those that change what the kernels are given."""


class ProofFailed(FarspanError):
    pass


@dataclass(frozen=True)
class Timing:
    """Shared-prefix decode against stock attention, in one worker, for one shape of layer."""

    worker: str
    shape: str
    outcome: Literal["won", "lost", "noisy", "failed"]
    launch: tuple[int, int, int] | None = None
    """The best keys to a tile, warps and stages."""
    floors: tuple[tuple[int, int], ...] = ()
    """Each (requests, shared tokens) from which it wins."""
    speedups: tuple[tuple[int, int, float], ...] = ()
    """Each (requests, shared tokens, speedup) that was timed with that launch."""
    fault: str | None = None


@with_config(extra="forbid")
@dataclass(frozen=True)
class Verdict:
    path: str
    fault: str | None = None
    timings: tuple[Timing, ...] = ()

    @staticmethod
    def read(file: Path) -> "Verdict | None":
        """A file that cannot be read proves nothing."""
        try:
            return TypeAdapter(Verdict).validate_json(file.read_bytes())
        except (OSError, ValueError):
            return None

    def write(self, file: Path) -> None:
        draft = file.with_suffix(f".{os.getpid()}")
        fields = {name: value for name, value in asdict(self).items() if value != ()}
        draft.write_text(json.dumps(fields), "utf-8")
        draft.replace(file)


def verdict_file(settings: Settings, gpus: Sequence[str], args: Namespace) -> Path:
    """Under a home that cannot be written, each start has a proof of its own."""
    kernels = sorted(Path(str(files("farspan_kernels"))).rglob("*.py"))
    subject = (
        settings.device,
        settings.kernels,
        list(gpus),
        [version(name) for name in _PACKAGES],
        [source.read_bytes() for source in kernels],
        [getattr(args, name) for name in _FLAGS],
        # A connector may change the KV cache's layout. Its engine id is new at each start.
        bool(args.kv_offloading_size) and args.kv_offloading_backend,
        args.kv_transfer_config and vars(args.kv_transfer_config) | {"engine_id": None},
        os.environ.get("VLLM_KV_CACHE_LAYOUT"),
        os.environ.get("CUDA_VISIBLE_DEVICES") if len(set(gpus)) > 1 else None,
    )
    folder = settings.home.expanduser() / "proofs"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        folder = Path(tempfile.mkdtemp(prefix="farspan-proof-"))
    return folder / f"{hashlib.sha256(repr(subject).encode()).hexdigest()[:32]}.json"
