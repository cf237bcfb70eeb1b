"""A CUDA graph as a list of launches.

As on a GPU, a replay runs none of the Python around the launches. Each one gets the tensors and
numbers that it had in the capture, and writes its result where it wrote it then.
"""

from collections import Counter
from contextlib import contextmanager
from functools import partial

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from triton.runtime.interpreter import InterpretedFunction

counts = Counter()
"""How often each kernel was launched, each was replayed, and each graph ran."""

_SYNCS = {"item", "tolist", "numpy", "cpu", "__bool__", "__int__", "__float__", "__index__"}
_DYNAMIC = {torch.Tag.data_dependent_output}
_CPU = torch.DispatchKeySet(torch.DispatchKey.CPU)
_interpret = InterpretedFunction.run
_capture = None


def install():
    torch.cuda.CUDAGraph, torch.cuda.graph = Graph, capturing
    torch.cuda.is_current_stream_capturing = lambda: _capture is not None
    torch.cuda.synchronize = torch.accelerator.synchronize = lambda *_: _sync("synchronize")
    InterpretedFunction.run = _launch_triton


class Graph:
    def __init__(self, *_, **__):
        self.launches = []

    def replay(self):
        counts[f"graph {id(self)}"] += 1
        for name, run in self.launches:
            counts[f"replayed {name}"] += 1
            run()


@contextmanager
def capturing(graph, *_, **__):
    with _recording_to(graph), _HostReads(), _Operators():
        yield


def launch(name, run):
    """Runs a kernel. A graph records it whole, and not the torch calls that stand in for it."""
    counts[name] += 1
    if _capture:
        _capture.launches.append((name, run))
    with _recording_to(None):
        return run()


def _launch_triton(kernel, *args, grid, **kwargs):
    if callable(grid):  # the host works it out, so a graph freezes it
        grid = grid(dict(zip(kernel.arg_names, args, strict=False)) | kwargs)
    return launch(kernel.__name__, partial(_interpret, kernel, *args, grid=grid, **kwargs))


@contextmanager
def _recording_to(graph):
    global _capture
    outer, _capture = _capture, graph
    try:
        yield
    finally:
        _capture = outer


def _sync(name):
    if _capture:
        raise RuntimeError(f"operation not permitted when stream is capturing: {name}")


class _HostReads(TorchFunctionMode):
    def __torch_function__(self, function, _types, args=(), kwargs=None):
        if function.__name__ in _SYNCS:
            _sync(function.__name__)
        return function(*args, **kwargs or {})


class _Operators(TorchDispatchMode):
    def __torch_dispatch__(self, operator, _types, args=(), kwargs=None):
        if operator.namespace == "vllm":  # it is Python, around other launches
            with self:
                return operator.redispatch(_CPU, *args, **kwargs or {})
        run, name = partial(operator, *args, **kwargs or {}), operator.overloadpacket.__name__
        if name in ("nonzero", "masked_select") or _DYNAMIC & set(operator.tags):
            _sync(name)
        result = run()
        if _capture and "empty" not in name:
            _capture.launches.append((name, partial(_run_into, result, run)))
        return result


def _run_into(result, run):
    for old, new in zip(tree_leaves(result), tree_leaves(run()), strict=True):
        if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
            old.copy_(new)
