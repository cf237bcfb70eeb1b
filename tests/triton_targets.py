"""Compiles what a launch would, for a GPU that is not there."""

import re
import subprocess
import tempfile
from contextlib import contextmanager

import pytest
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import JITFunction, create_function_from_signature

from farspan_kernels.launch import Gpu

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")

# sm_86 and sm_89 run the sm_80 code path with only 99 KiB of shared memory.
GPUS = {80: Gpu(108, 99 * 1024), 90: Gpu(132, 227 * 1024)}
TENSOR_CORES = {80: "mma.sync", 90: "wgmma"}


class Compiler:
    """Stands in for a kernel."""

    def __init__(self, kernel, capability: int) -> None:
        self.kernel, self.target = kernel, GPUTarget("cuda", capability, 32)

    def __getitem__(self, grid):
        return self.compile

    def compile(self, *args, **kwargs) -> None:
        kernel, backend = self.kernel, make_backend(self.target)
        bind = create_function_from_signature(kernel.signature, kernel.params, backend)
        options, *source = kernel._pack_args(backend, kwargs, *bind(*args, **kwargs))
        self.compiled = triton.compile(ASTSource(kernel, *source), self.target, vars(options))

    @property
    def usage(self) -> dict[str, int]:
        """A thread's registers and spilled bytes, and a program's shared memory."""
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            file.write(self.compiled.asm["cubin"])
            file.flush()
            tool = triton.knobs.nvidia.cuobjdump.path
            dump = subprocess.check_output([tool, "-res-usage", file.name], text=True)
        registers, spilled = map(int, re.search(r"REG:(\d+) STACK:(\d+)", dump).groups())
        return {"registers": registers, "spilled": spilled, "shared": self.compiled.metadata.shared}


@contextmanager
def compiling(capability: int, *modules):
    """Yields a `Compiler` for each kernel that these modules launch, by name."""
    with pytest.MonkeyPatch.context() as patch:
        compilers = {}
        for module in modules:
            patch.setattr(module, "gpu_of", lambda _: GPUS[capability])
            for name, kernel in list(vars(module).items()):
                if isinstance(kernel, JITFunction) and not name.startswith("_"):
                    compilers[name] = Compiler(kernel, capability)
                    patch.setattr(module, name, compilers[name])
        yield compilers
