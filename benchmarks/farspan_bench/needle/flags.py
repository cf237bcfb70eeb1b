"""The flags of `farspan bench needle`."""

import argparse

from farspan_bench.harness import flags


def add_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_report(parser)
    flags.add_target(parser)
    flags.add_text(parser)
    flags.add_sweep(parser, "of prompt and answer; past the window, as a conversation")
    option = parser.add_argument
    option("--language", choices=("en", "ko"), help="of the needles (default: the text's)")
    option("--tasks", nargs="+", choices=("single", "multi-key", "multi-hop"))
    option("--depths", nargs="+", type=_percent, metavar="PERCENT", help="0 is the start")


def _percent(text: str) -> int:
    if not (digits := text.removesuffix("%")).isdecimal() or int(digits) > 100:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 to 100")
    return int(digits)
