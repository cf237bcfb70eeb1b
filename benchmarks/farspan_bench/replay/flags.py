"""The flags of `farspan bench replay`."""

import argparse
from pathlib import Path

from farspan_bench.harness import flags

_STYLES = "chat", "responses", "messages", "compact", "summary"


def add_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_report(parser)
    option = parser.add_argument
    where = parser.add_mutually_exclusive_group(required=True).add_argument
    where("--url", help=flags.URL_HELP)
    where("--count", action="store_true", help="only count tokens, with no engine: for long runs")
    flags.add_model(parser)
    option("--transcripts", type=Path, metavar="PATH", help="a file or folder (default: seeded)")
    option(
        "--tokens",
        type=flags.token_count,
        metavar="N",
        help="of the seeded one (default: 3 windows)",
    )
    option("--turns", type=flags.positive, metavar="N", help="stop each conversation after N turns")
    option(
        "--threshold", type=flags.token_count, metavar="N", help="ask for compaction above N tokens"
    )
    option("--style", choices=_STYLES, help="how to talk to --url (default: chat)")
    option(
        "--pause", type=flags.decimal, metavar="S", help="least time between turns (default: 0.2)"
    )
    option(
        "--gateway",
        dest="gateways",
        type=_gateway,
        action="append",
        metavar="STYLE=URL",
        help="also play through this gateway, which calls --url or --upstream-port",
    )
    option("--upstream-port", type=flags.positive, metavar="N", help="with --count (default: 8300)")
    option("--recall-depth", choices=("deep", "light"), help="with --count (default: deep)")
    option("--recall-model", metavar="MODEL", help="with --count: an embedding model")


def _gateway(text: str) -> tuple[str, str]:
    style, _, url = text.partition("=")
    if style not in _STYLES or not url:
        raise argparse.ArgumentTypeError(f"give STYLE=URL, with one of {', '.join(_STYLES)}")
    return style, url
