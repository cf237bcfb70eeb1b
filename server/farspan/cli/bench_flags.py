"""The flags of each benchmark, beside `--out`, `--seed` and `--quick`, which all have."""

import argparse
import shlex
from argparse import ArgumentParser
from pathlib import Path

from farspan.cli.arguments import positive

_STYLES = "chat", "responses", "messages", "compact", "summary"
_URL = "the root of any compatible server; its key is read from FARSPAN_API_KEY"


def needle(parser: ArgumentParser) -> None:
    _target(parser)
    _text(parser)
    _sweep(parser, "of prompt and answer; past the window, as a conversation")
    option = parser.add_argument
    option("--language", choices=("en", "ko"), help="of the needles (default: the text's)")
    option("--tasks", nargs="+", choices=("single", "multi-key", "multi-hop"))
    option("--depths", nargs="+", type=_percent, metavar="PERCENT", help="0 is the start")


def ttft(parser: ArgumentParser) -> None:
    _target(parser)
    _sweep(parser, "of prompt and answer (default: doubling up to the window)")
    option = parser.add_argument_group(
        "for the planner, where the server does not say"
    ).add_argument
    option("--gpu", metavar="NAME", help="default: this machine's, for a local server")
    option("--tp", type=positive, metavar="N", help="tensor parallel size")
    option("--dtype", metavar="TYPE", help="of the weights")
    option("--kv-dtype", metavar="TYPE")
    option("--calibration", type=Path, metavar="FILE", help="predict from an earlier results.json")


def load(parser: ArgumentParser) -> None:
    _target(parser)
    _traces(parser)
    option = parser.add_argument
    option("--workloads", nargs="+", choices=("shared-prefix", "mixed", "trace"))
    option("--concurrency", nargs="+", type=positive, metavar="N", help="clients (default: 8 32)")
    option("--requests", type=positive, metavar="N", help="default: 4 a client, or 200 of a trace")
    option("--length", type=_tokens, metavar="TOKENS", help="of the longest request")
    option("--max-tokens", type=positive, metavar="N", help="of an answer, but for a trace's")
    option("--speed", type=_speed, metavar="X", help="play a trace X times as fast")


def replay(parser: ArgumentParser) -> None:
    option = parser.add_argument
    where = parser.add_mutually_exclusive_group(required=True).add_argument
    where("--url", help=_URL)
    where("--count", action="store_true", help="only count tokens, with no engine: for long runs")
    _model(parser)
    option("--transcripts", type=Path, metavar="PATH", help="a file or folder (default: seeded)")
    option("--tokens", type=_tokens, metavar="N", help="of the seeded one (default: 3 windows)")
    option("--turns", type=positive, metavar="N", help="stop each conversation after N turns")
    option("--threshold", type=_tokens, metavar="N", help="ask for compaction above N tokens")
    option("--style", choices=_STYLES, help="how to talk to --url (default: chat)")
    option("--pause", type=_number, metavar="S", help="least time between turns (default: 0.2)")
    option(
        "--gateway",
        dest="gateways",
        type=_gateway,
        action="append",
        metavar="STYLE=URL",
        help="also play through this gateway, which calls --url or --upstream-port",
    )
    option("--upstream-port", type=positive, metavar="N", help="with --count (default: 8300)")
    option("--recall-depth", choices=("deep", "light"), help="with --count (default: deep)")
    option("--recall-model", metavar="MODEL", help="with --count: an embedding model")


def comparison(parser: ArgumentParser) -> None:
    parser.usage = "farspan bench all MODEL --out DIR [options] [vLLM flags]"
    parser.epilog = "All other flags go to each of the three servers. Give them after MODEL."
    parser.allow_abbrev = False
    parser.set_defaults(flags=())
    option = parser.add_argument
    option("model", metavar="MODEL", help="a hub id or a folder")
    option("--benchmarks", nargs="+", choices=("ttft", "load", "needle", "replay"))
    option("--tuned-flags", type=shlex.split, metavar="'FLAGS'", help="in place of our tuning")
    option("--farspan-flags", type=shlex.split, metavar="'FLAGS'", help="for farspan alone")
    _text(parser)
    _traces(parser)


def _target(parser: ArgumentParser) -> None:
    parser.add_argument("--url", required=True, help=_URL)
    _model(parser)


def _model(parser: ArgumentParser) -> None:
    option = parser.add_argument
    option("--model", help="default: the first that the server lists")
    option("--tokenizer", metavar="MODEL", help="its hub id or folder, if it has another name")
    option("--window", type=_tokens, metavar="N", help="default: the model's")


def _sweep(parser: ArgumentParser, lengths: str) -> None:
    option = parser.add_argument
    option("--lengths", nargs="+", type=_tokens, metavar="TOKENS", help=lengths)
    option("--trials", type=positive, metavar="N", help="of each case")
    option("--max-tokens", type=positive, metavar="N", help="of an answer")


def _text(parser: ArgumentParser) -> None:
    text = "English or Korean prose for the haystack (default: Python's reference)"
    parser.add_argument("--text", type=Path, metavar="FILE", help=text)


def _traces(parser: ArgumentParser) -> None:
    text = "also play this Mooncake or WEKA trace; may be repeated"
    parser.add_argument(
        "--trace", dest="traces", type=Path, action="append", metavar="FILE", help=text
    )


def _tokens(text: str) -> int:
    from farspan.planning import PlanError, tokens

    try:
        return positive(str(tokens(text)))
    except PlanError as error:
        raise argparse.ArgumentTypeError(f"{text!r} {error}") from None


def _percent(text: str) -> int:
    if not (digits := text.removesuffix("%")).isdecimal() or int(digits) > 100:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 to 100")
    return int(digits)


def _number(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a number such as 0.5")
    return float(text)


def _speed(text: str) -> float:
    if not (speed := _number(text)):
        raise argparse.ArgumentTypeError("a speed must be above 0")
    return speed


def _gateway(text: str) -> tuple[str, str]:
    style, _, url = text.partition("=")
    if style not in _STYLES or not url:
        raise argparse.ArgumentTypeError(f"give STYLE=URL, with one of {', '.join(_STYLES)}")
    return style, url
