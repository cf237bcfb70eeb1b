"""Run test functions in another process, for settings that are read once, at import."""

import gc
import importlib.util
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def isolated(**environment: str) -> Iterator[Callable[..., Any]]:
    """Yield `run(function, *args)`, which calls a module-level function under `environment`."""
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, _set_environment, (environment,)) as pool:

        def run(function: Callable[..., Any], *args: Any) -> Any:
            path = function.__code__.co_filename
            return pool.submit(_call, path, function.__name__, args).result()

        yield run
        pool.submit(gc.freeze)  # else it takes seconds to end, collecting what it imported


def _set_environment(environment: dict[str, str]) -> None:
    os.environ.update(environment)


def _call(path: str, name: str, args: tuple[Any, ...]) -> Any:
    # pytest's names for test modules cannot be imported, so load them by path.
    module = Path(path).stem
    if module not in sys.modules:
        spec = importlib.util.spec_from_file_location(module, path)
        sys.modules[module] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[module])
    return getattr(sys.modules[module], name)(*args)
