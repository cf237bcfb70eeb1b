"""Runs the sweep, and prints its rows as text or JSON, or writes a report."""

import json
import sys
from contextlib import redirect_stdout
from dataclasses import asdict, dataclass
from itertools import chain

from farspan_bench.harness.runner import BenchmarkFailed
from farspan_bench.kernels.rows import Row
from farspan_bench.kernels.sweep import Sweep, SweepOptions


@dataclass(frozen=True)
class Options(SweepOptions):
    json: bool = False
    strict: bool = False
    """Also fail if a case could not run, as when it is out of memory."""


def run(options: Options) -> None:
    sweep = Sweep(options)
    with redirect_stdout(sys.stderr if options.json else sys.stdout):
        if options.out:
            from farspan_bench.kernels.report import reported  # needs more than torch and Triton

            rows = reported(sweep, options.out)
        else:
            rows = _printed(sweep)
    if options.json:
        print(json.dumps([asdict(row) | sweep.setup for row in rows], indent=1))
    if wrong := sum(row.is_wrong for row in rows):
        raise BenchmarkFailed(f"{wrong} of {len(rows)} results are wrong")
    if options.strict and sweep.failed:
        raise BenchmarkFailed(f"{sweep.failed} of {len(sweep.cases)} cases could not run")


def _printed(sweep: Sweep) -> list[Row]:
    print(", ".join(f"{name} {value}" for name, value in sweep.setup.items()))
    rows = []
    for row in chain.from_iterable(map(sweep.measure, sweep.cases)):
        rows.append(row)
        print("; ".join(f"{name} {cell}" for name, cell in row.cells.items() if cell), flush=True)
    return rows
