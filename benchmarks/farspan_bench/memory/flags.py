"""The flags of `farspan bench memory`."""

import argparse
from pathlib import Path

from farspan_bench.harness import flags


def add_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_report(parser)
    option = parser.add_argument
    option("--url", required=True, help=flags.URL_HELP)
    option("--model", help="default: the first that the server lists")
    option("--tokenizer", metavar="MODEL", help="its hub id or folder, if it has another name")
    option(
        "--window",
        type=flags.token_count,
        metavar="N",
        help="to compact to (default: small enough for several compactions)",
    )
    option("--transcripts", type=Path, metavar="PATH", help="a file or folder (default: seeded)")
    option(
        "--questions",
        type=flags.positive,
        metavar="N",
        help="to write for a transcript that has no quiz (default: 20)",
    )
    option("--max-tokens", type=flags.positive, metavar="N", help="of an answer or a grade")
    option("--grader-url", metavar="URL", help="its key is FARSPAN_GRADER_API_KEY (default: --url)")
    option("--grader-model", metavar="MODEL", help="default: the served model")
