"""Which of farspan's attention paths a worker runs, and how much each has done."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import Any, ClassVar
from weakref import WeakSet

from torch import Tensor
from vllm.config import VllmConfig
from vllm.v1.attention.backend import CommonAttentionMetadata

from farspan.engine.verdicts import Timing
from farspan.settings import process_settings
from farspan_kernels.sparse_prefill.chunks import MAX_DENSITY, Chunk, long_chunks

tally: Counter[str] = Counter()
"""The `kept` and `dropped` blocks of sparse prefill, until they are drained."""

timings: dict[str, Timing] = {}
"""This worker's, by the shape of the layers. Empty where there is no timing."""


@dataclass(frozen=True)
class Paths:
    """The default is stock attention."""

    share: bool = False
    threshold: float | None = None
    """Of sparse prefill, if that is on."""

    @staticmethod
    def of(config: VllmConfig) -> "Paths":
        settings = process_settings()
        if settings.kernels == "stock" or config.model_config.runner_type != "generate":
            return Paths()
        return Paths(
            config.cache_config.enable_prefix_caching and config.scheduler_config.max_num_seqs > 1,
            settings.sparse_threshold if settings.kernels == "sparse" else None,
        )

    def sparse_chunks(self, common: CommonAttentionMetadata) -> dict[int, tuple[slice, Chunk]]:
        """The host's lengths are exact for every request that is prefilling."""
        if self.threshold is None or common.seq_lens_cpu_upper_bound is None:
            return {}
        queries = common.query_start_loc_cpu.diff().tolist()
        lengths = common.seq_lens_cpu_upper_bound[: len(queries)].tolist()
        return long_chunks(common.block_table_tensor, lengths, queries)


class PathBuilder:
    """A builder of metadata that can build for any paths, so that they can be compared."""

    active: ClassVar[WeakSet["PathBuilder"]] = WeakSet()
    trials: ClassVar[int] = 0
    """The proofs and timings under way. They share every prefix, whether or not that pays."""
    paths = Paths()
    max_queries = 1
    """The most that a decoding request has, with its drafts."""
    vllm_config: VllmConfig

    def activate(self, paths: Paths, layer: Any) -> None:
        """`layer` is one of those that run the paths."""
        self.paths, self.layer = paths, layer
        if paths != Paths():
            self.active.add(self)

    def build_for(self, paths: Paths, common: CommonAttentionMetadata) -> Any:
        raise NotImplementedError

    def count_shared(self) -> int:
        """The requests that shared a prefix, summed over all steps. It may wait for the device."""
        raise NotImplementedError


def begin_trial() -> None:
    PathBuilder.trials += 1


def end_trial() -> None:
    PathBuilder.trials -= 1


@contextmanager
def on_trial() -> Iterator[None]:
    begin_trial()
    try:
        yield
    finally:
        end_trial()


def attend_sparsely(
    version: ModuleType,
    query: Tensor,
    cache: tuple[Tensor, ...],
    chunk: Chunk,
    scale: float,
    threshold: float,
    output: Tensor,
) -> bool:
    """False, with nothing written, if so many blocks are kept that dense attention should run."""
    selection = version.select(query, *cache, chunk, scale, threshold)
    kept, total = selection.blocks(chunk)
    if kept > MAX_DENSITY * total:
        tally.update(kept=total)
        return False
    tally.update(kept=kept, dropped=total - kept)
    version.attend(query, *cache, chunk, scale, selection, output=output)
    return True


def drain() -> dict[str, int]:
    counts = dict(tally)
    tally.clear()
    return counts


def count_shared() -> int:
    return sum(builder.count_shared() for builder in PathBuilder.active if builder.paths.share)


def running() -> list[str]:
    every = [builder.paths for builder in PathBuilder.active]
    ran = {
        "exact": any(paths.share for paths in every),
        "sparse": any(paths.threshold is not None for paths in every),
    }
    return [name for name, runs in ran.items() if runs]
