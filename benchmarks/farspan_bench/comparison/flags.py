"""The flags of `farspan bench all`."""

import argparse
import shlex

from farspan_bench.harness import flags


def add_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_report(parser)
    parser.usage = "farspan bench all MODEL --out DIR [options] [vLLM flags]"
    parser.epilog = "All other flags go to each of the three servers. Give them after MODEL."
    parser.allow_abbrev = False
    parser.set_defaults(flags=())
    option = parser.add_argument
    option("model", metavar="MODEL", help="a hub id or a folder")
    option("--benchmarks", nargs="+", choices=("ttft", "load", "needle", "replay"))
    option("--tuned-flags", type=shlex.split, metavar="'FLAGS'", help="in place of our tuning")
    option("--farspan-flags", type=shlex.split, metavar="'FLAGS'", help="for farspan alone")
    flags.add_text(parser)
    flags.add_traces(parser)
