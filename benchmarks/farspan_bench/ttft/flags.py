"""The flags of `farspan bench ttft`."""

import argparse
from pathlib import Path

from farspan_bench.harness import flags


def add_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_report(parser)
    flags.add_target(parser)
    flags.add_sweep(parser, "of prompt and answer (default: doubling up to the window)")
    option = parser.add_argument_group(
        "for the planner, where the server does not say"
    ).add_argument
    option("--gpu", metavar="NAME", help="default: this machine's, for a local server")
    option("--tp", type=flags.positive, metavar="N", help="tensor parallel size")
    option("--dtype", metavar="TYPE", help="of the weights")
    option("--kv-dtype", metavar="TYPE")
    option("--calibration", type=Path, metavar="FILE", help="predict from an earlier results.json")
