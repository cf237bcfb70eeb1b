"""The flags, for both commands. This imports nothing that is slow."""

import argparse
from collections.abc import Callable
from pathlib import Path


def add_flags(parser: argparse.ArgumentParser) -> None:
    option = parser.add_argument
    option("--kernels", nargs="+", choices=("shared_decode", "sparse_prefill"))
    option("--contexts", nargs="+", type=_least(1024), metavar="TOKENS", help="default: 8K to 1M")
    option("--requests", nargs="+", type=_least(2), metavar="N", help="default: 8 16")
    option("--densities", nargs="+", type=_share, metavar="SHARE", help="of blocks to keep")
    option("--chunk", type=_least(128), metavar="TOKENS", help="of a prefill (default: 8192)")
    option("--fa3", type=Path, metavar="FILE", help="vLLM's FA3 library or a zip of it")
    option(
        "--launch",
        nargs=3,
        type=_least(1),
        metavar=("KEYS", "WARPS", "STAGES"),
        help="try another tile of keys, and other Triton options",
    )


def _least(least: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least}")
        return int(text)

    return number


def _share(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal() or not 0 < float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a share such as 0.1")
    return float(text)
