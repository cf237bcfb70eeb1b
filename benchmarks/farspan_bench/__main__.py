"""Runs several checks in turn. Each starts its own servers. Exits 1 if a target is missed."""

import argparse
import sys

from farspan_bench.checks.options import add_flags
from farspan_bench.harness.catalog import BENCHMARKS, MODEL_ONLY
from farspan_bench.harness.runner import exit_status

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m farspan_bench", description=__doc__)
    checks = [name for name, row in BENCHMARKS.items() if row.flags == MODEL_ONLY]
    parser.add_argument("names", nargs="+", choices=checks)
    add_flags(parser)
    args = parser.parse_args()
    sys.exit(exit_status(args.names, args))
