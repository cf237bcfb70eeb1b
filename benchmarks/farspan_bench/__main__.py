"""`python -m farspan_bench NAME...` starts its own servers, and exits 1 if a target is missed."""

import argparse
import importlib
import sys

from farspan.engine.launcher.launch import DEFAULT_MODELS, count_gpus

BENCHMARKS = (
    *("shared_prefix", "overhead", "history", "concurrency", "protocols"),
    *("retention", "scheduling", "asking", "packing"),
)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m farspan_bench", description=__doc__)
    parser.add_argument("names", nargs="+", choices=BENCHMARKS)
    parser.add_argument("--model", default=DEFAULT_MODELS["cuda" if count_gpus() else "cpu"])
    args = parser.parse_args()
    missed = False
    for name in args.names:
        for ratio in importlib.import_module(f"farspan_bench.{name}").run(args.model):
            print(ratio, flush=True)
            missed |= not ratio.met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
