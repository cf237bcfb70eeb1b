"""Flags and argument types that several benchmarks share."""

import argparse
from argparse import ArgumentParser
from collections.abc import Callable
from pathlib import Path

URL_HELP = "the root of any compatible server; its key is read from FARSPAN_API_KEY"


def add_report(parser: ArgumentParser, *, required: bool = True) -> None:
    option = parser.add_argument
    option("--out", type=Path, required=required, metavar="DIR", help="for results and the report")
    option("--seed", type=int, metavar="N", help="(default: 0)")
    option("--quick", action="store_true", help="small sizes, for a CPU")


def add_target(parser: ArgumentParser) -> None:
    parser.add_argument("--url", required=True, help=URL_HELP)
    add_model(parser)


def add_model(parser: ArgumentParser) -> None:
    option = parser.add_argument
    option("--model", help="default: the first that the server lists")
    option("--tokenizer", metavar="MODEL", help="its hub id or folder, if it has another name")
    option("--window", type=token_count, metavar="N", help="default: the model's")


def add_sweep(parser: ArgumentParser, lengths: str) -> None:
    option = parser.add_argument
    option("--lengths", nargs="+", type=token_count, metavar="TOKENS", help=lengths)
    option("--trials", type=positive, metavar="N", help="of each case")
    option("--max-tokens", type=positive, metavar="N", help="of an answer")


def add_text(parser: ArgumentParser) -> None:
    text = "English or Korean prose for the haystack (default: Python's reference)"
    parser.add_argument("--text", type=Path, metavar="FILE", help=text)


def add_traces(parser: ArgumentParser) -> None:
    text = "also play this Mooncake or WEKA trace; may be repeated"
    parser.add_argument(
        "--trace", dest="traces", type=Path, action="append", metavar="FILE", help=text
    )


def at_least(least: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least}")
        return int(text)

    return number


positive = at_least(1)


def token_count(text: str) -> int:
    from farspan.planning import PlanError, tokens

    try:
        return positive(str(tokens(text)))
    except PlanError as error:
        raise argparse.ArgumentTypeError(f"{text!r} {error}") from None


def decimal(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a number such as 0.5")
    return float(text)
