"""Parses a benchmark's flags and runs it, for `farspan bench` and for `python -m`."""

import argparse
import importlib
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import Any, Protocol

from farspan_bench.harness.catalog import BENCHMARKS


class Result(Protocol):
    """A measurement that is printed as text. `met` is false if it missed its target."""

    @property
    def met(self) -> bool: ...


class BenchmarkFailed(Exception):
    """A benchmark ran to its end, but missed a target or found a wrong result."""


class Parser(argparse.ArgumentParser):
    """One benchmark's parser. It imports the benchmark's flags only when it is used.

    If the benchmark sets a default for `flags`, all unknown flags are collected there.
    """

    def __init__(self, *, benchmark: str, **options: Any) -> None:
        row = BENCHMARKS[benchmark]
        super().__init__(description=f"{row.help[0].upper()}{row.help[1:]}.", **options)
        self._pending_flags: str | None = row.flags or row.module

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        if self._pending_flags:
            _load(self._pending_flags).add_flags(self)
            self._pending_flags = None
        known, others = super().parse_known_args(args, namespace)
        if self.get_default("flags") is not None:
            known.flags, others = others, []
        return known, others


def run(name: str, args: argparse.Namespace) -> None:
    """Run one benchmark and print the results that it yields. Raises BenchmarkFailed."""
    module = _load(BENCHMARKS[name].module)
    given = {field.name: getattr(args, field.name) for field in fields(module.Options)}
    options = module.Options(**{key: value for key, value in given.items() if value is not None})
    with _interrupted_by(signal.SIGTERM), _interrupted_by(signal.SIGHUP):
        if isinstance(results := module.run(options), Iterator):
            _check(name, results)


def exit_status(names: Iterable[str], args: argparse.Namespace) -> int:
    """Run each benchmark, even after one has failed. Returns 1 if any did."""
    status = 0
    for name in names:
        try:
            run(name, args)
        except BenchmarkFailed as error:
            print(error, file=sys.stderr)
            status = 1
    return status


def main(name: str, **defaults: Any) -> int:
    """`python -m farspan_bench.NAME`."""
    parser = Parser(benchmark=name, prog=f"python -m farspan_bench.{name}")
    return exit_status([name], parser.parse_args(namespace=argparse.Namespace(**defaults)))


def _load(module: str) -> Any:
    return importlib.import_module(f"farspan_bench.{module}")


def _check(name: str, results: Iterator[Result]) -> None:
    missed = 0
    for result in results:
        print(result, flush=True)
        missed += not result.met
    if missed:
        raise BenchmarkFailed(f"{name} missed {missed} of its targets")


@contextmanager
def _interrupted_by(number: signal.Signals) -> Iterator[None]:
    """Treat the signal like Ctrl-C, so that the report is written and servers stop.

    A signal that is ignored, as under `nohup`, stays ignored.
    """
    before = signal.getsignal(number)
    if before is not signal.SIG_IGN:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(number, before)
