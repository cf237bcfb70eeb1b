"""The `farspan` command. A command's imports wait until it runs, so that help is instant."""

import argparse
import os
import sys
from collections.abc import Sequence

from farspan.cli import ask, bench, compact, pack, plan, serve, usage
from farspan.errors import FarspanError


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="farspan", description="vLLM for work that is long.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    serve.add_parser(commands)
    compact.add_parser(commands)
    ask.add_parser(commands)
    pack.add_parser(commands)
    plan.add_parser(commands)
    usage.add_parser(commands)
    bench.add_parser(commands)
    args, others = parser.parse_known_args(argv)
    if others and args.command != "serve":
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    args.vllm_flags = others
    return args


def main(argv: Sequence[str] | None = None) -> int:
    args = parse(argv)
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        args.run(args)
    except FarspanError as error:
        print(f"farspan: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
