"""`farspan bench`. A benchmark is a module with an `Options` dataclass and `run(options)`."""

import argparse
import importlib
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

from farspan.cli import bench_flags
from farspan_bench.kernels.flags import add_flags as add_kernel_flags

BENCHMARKS = {
    "needle": ("needle.run", bench_flags.needle, "find facts in long prose, by length and depth"),
    "ttft": ("ttft.run", bench_flags.ttft, "time the first token and decoding, beside the plan"),
    "load": ("load.run", bench_flags.load, "measure throughput and latency under many clients"),
    "replay": (
        "replay.run",
        bench_flags.replay,
        "play conversations turn by turn, and count what compaction costs and loses",
    ),
    "kernels": ("kernels.run", add_kernel_flags, "check and time the attention kernels"),
    "all": (
        "comparison.run",
        bench_flags.comparison,
        "start stock vLLM, tuned vLLM and farspan in turn, and compare them",
    ),
}
"""Each name's module in `farspan_bench`, the function that adds its own flags, and its help."""


class _Parser(argparse.ArgumentParser):
    """One that has a default for `flags` collects there all that it does not know."""

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        known, others = super().parse_known_args(args, namespace)
        if self.get_default("flags") is not None:
            known.flags, others = others, []
        return known, others


def add_parser(commands: Any) -> None:
    parser = commands.add_parser("bench", help="measure a server")
    names = parser.add_subparsers(required=True, metavar="NAME", parser_class=_Parser)
    for name, (module, add_flags, text) in BENCHMARKS.items():
        own = names.add_parser(name, help=text, description=f"{text[0].upper()}{text[1:]}.")
        option = own.add_argument
        option("--out", type=Path, required=True, metavar="DIR", help="for results and the report")
        option("--seed", type=int, metavar="N", help="(default: 0)")
        option("--quick", action="store_true", help="small sizes, for a CPU")
        add_flags(own)
        own.set_defaults(run=_run, module=module)


def _run(args: argparse.Namespace) -> None:
    """A flag that was not given leaves its option at the dataclass's default."""
    benchmark = importlib.import_module(f"farspan_bench.{args.module}")
    given = {field.name: getattr(args, field.name) for field in fields(benchmark.Options)}
    with _interrupted_by(signal.SIGTERM), _interrupted_by(signal.SIGHUP):
        benchmark.run(benchmark.Options(**{k: v for k, v in given.items() if v is not None}))


@contextmanager
def _interrupted_by(number: signal.Signals) -> Iterator[None]:
    """As by Ctrl-C, so that the report is written and servers stop. `nohup` still holds."""
    before = signal.getsignal(number)
    if before is not signal.SIG_IGN:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(number, before)
