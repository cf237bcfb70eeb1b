"""The flags of `farspan bench load`."""

import argparse

from farspan_bench.harness import flags


def add_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_report(parser)
    flags.add_target(parser)
    flags.add_traces(parser)
    option = parser.add_argument
    option("--workloads", nargs="+", choices=("shared-prefix", "mixed", "trace"))
    option(
        "--concurrency", nargs="+", type=flags.positive, metavar="N", help="clients (default: 8 32)"
    )
    option(
        "--requests",
        type=flags.positive,
        metavar="N",
        help="default: 4 a client, or 200 of a trace",
    )
    option("--length", type=flags.token_count, metavar="TOKENS", help="of the longest request")
    option("--max-tokens", type=flags.positive, metavar="N", help="of an answer, but for a trace's")
    option("--speed", type=_speed, metavar="X", help="play a trace X times as fast")


def _speed(text: str) -> float:
    if not (speed := flags.decimal(text)):
        raise argparse.ArgumentTypeError("a speed must be above 0")
    return speed
