"""The option that checks share: the model to serve."""

import argparse
from dataclasses import dataclass, field

from farspan.engine.launcher.launch import DEFAULT_MODELS, count_gpus


@dataclass(frozen=True)
class Options:
    model: str = field(default_factory=lambda: DEFAULT_MODELS["cuda" if count_gpus() else "cpu"])


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", help="a hub id or a folder (default: that of `farspan serve`)")
