"""The cases of a run."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import torch

from farspan_bench.kernels import baselines, clock, decode, prefill
from farspan_bench.kernels.batches import RUN_TOKENS, Batch, random_batch
from farspan_bench.kernels.rows import TARGET_DENSITY, Row
from farspan_kernels.launch import Launch
from farspan_kernels.sparse_prefill.chunks import BLOCK

_GPU_CONTEXTS = 1 << 13, 1 << 15, 1 << 17, 1 << 19, 1 << 20
_QUICK_CONTEXTS = 1 << 13, 1 << 15
_MOST_UNSHARED = 1 << 17
REAL_DENSITY = 0.44
"""What the default threshold keeps on Granite 350M at 32K."""


@dataclass(frozen=True)
class SweepOptions:
    out: Path | None = None
    seed: int = 0
    quick: bool = False
    kernels: Sequence[str] = ("shared_decode", "sparse_prefill")
    contexts: Sequence[int] = ()
    requests: Sequence[int] = (8, 16)
    densities: Sequence[float] = (TARGET_DENSITY, REAL_DENSITY)
    chunk: int | None = None
    fa3: Path | None = None
    launch: Sequence[int] = ()


class Case(NamedTuple):
    measure: Callable[[Batch], Iterator[Row]]
    requests: int
    shared: int
    own: int
    queries: int = 1


class Sweep:
    def __init__(self, options: SweepOptions) -> None:
        self.options, on_gpu = options, torch.cuda.is_available()
        self.device = torch.device("cuda" if on_gpu else "cpu")
        self.dtype = torch.bfloat16 if on_gpu else torch.float32
        self.notes: list[str] = []
        self.failed = 0
        no_fa3 = baselines.load_fa3(options.fa3) if on_gpu else "there is no GPU"
        self.has_fa3 = not no_fa3
        if no_fa3:
            self._note(f"{baselines.FA3} is left out, as {no_fa3}.")
        if not on_gpu:
            self._note("These are the torch versions on the CPU, and say nothing of a GPU.")
        self.ceiling = clock.gigabytes_per_second(self.device)

    @property
    def setup(self) -> dict[str, str]:
        import triton

        name = torch.cuda.get_device_name() if self.device.type == "cuda" else "CPU"
        versions = {"torch": torch.__version__, "triton": triton.__version__}
        libraries = f"CUDA {torch.version.cuda}" if self.device.type == "cuda" else "none"
        return {
            "device": name,
            **versions,
            "runtime": libraries,
            "ceiling": f"{self.ceiling:.0f} GB/s",
        }

    @cached_property
    def cases(self) -> list[Case]:
        options, on_gpu = self.options, self.device.type == "cuda"
        small = options.quick or not on_gpu
        launch = Launch(*options.launch) if options.launch and on_gpu else None
        decoding = partial(
            decode.measure, has_fa3=self.has_fa3, ceiling=self.ceiling, launch=launch
        )
        prefilling = partial(prefill.measure, has_fa3=self.has_fa3, launch=launch)
        cases = []
        for given in options.contexts or (_QUICK_CONTEXTS if small else _GPU_CONTEXTS):
            context = -(-given // RUN_TOKENS) * RUN_TOKENS
            if "shared_decode" in options.kernels:
                cases += [Case(decoding, count, context, RUN_TOKENS) for count in options.requests]
                if context <= (_QUICK_CONTEXTS[0] if small else _MOST_UNSHARED):
                    cases.append(Case(decoding, options.requests[0], 0, context))
            if "sparse_prefill" in options.kernels:
                chunk = min(options.chunk or (8192 if on_gpu else 512), context // 2)
                for density in options.densities:
                    measure = partial(prefilling, density=density)
                    cases.append(Case(measure, 1, 0, context, chunk // BLOCK * BLOCK))
        return cases

    def measure(self, case: Case) -> Iterator[Row]:
        """A case that fails is noted, so that the rest can go on."""
        torch.manual_seed(self.options.seed)
        try:
            yield from case.measure(random_batch(*case[1:], self.device, self.dtype))
        except RuntimeError as error:  # no memory, or a baseline that refuses the shape
            self.failed += 1
            cause = str(error).partition("\n")[0]
            self._note(f"A case at {case.shared + case.own:,} tokens failed: {cause}")

    def _note(self, words: str) -> None:
        self.notes.append(words)
        print(words, file=sys.stderr)
