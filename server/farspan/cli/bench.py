"""`farspan bench`: one subcommand for each row of the benchmark catalog."""

import argparse
from typing import Any

from farspan.errors import FarspanError
from farspan_bench.harness import runner
from farspan_bench.harness.catalog import BENCHMARKS


def add_parser(commands: Any) -> None:
    parser = commands.add_parser("bench", help="measure a server")
    names = parser.add_subparsers(required=True, metavar="NAME", parser_class=runner.Parser)
    for name, row in BENCHMARKS.items():
        names.add_parser(name, help=row.help, benchmark=name).set_defaults(run=_run, benchmark=name)


def _run(args: argparse.Namespace) -> None:
    try:
        runner.run(args.benchmark, args)
    except runner.BenchmarkFailed as error:
        raise FarspanError(str(error)) from None
