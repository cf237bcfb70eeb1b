"""The flags of `farspan bench kernels`."""

import argparse
from pathlib import Path

from farspan_bench.harness import flags


def add_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_report(parser, required=False)
    parser.set_defaults(strict=False)
    option = parser.add_argument
    option("--json", action="store_true", help="print a list of rows")
    option("--kernels", nargs="+", choices=("shared_decode", "sparse_prefill"))
    option(
        "--contexts",
        nargs="+",
        type=flags.at_least(1024),
        metavar="TOKENS",
        help="default: 8K to 1M",
    )
    option("--requests", nargs="+", type=flags.at_least(2), metavar="N", help="default: 8 16")
    option("--densities", nargs="+", type=_share, metavar="SHARE", help="of blocks to keep")
    option(
        "--chunk", type=flags.at_least(128), metavar="TOKENS", help="of a prefill (default: 8192)"
    )
    option("--fa3", type=Path, metavar="FILE", help="vLLM's FA3 library or a zip of it")
    option(
        "--launch",
        nargs=3,
        type=flags.at_least(1),
        metavar=("KEYS", "WARPS", "STAGES"),
        help="try another tile of keys, and other Triton options",
    )


def _share(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal() or not 0 < float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a share such as 0.1")
    return float(text)
