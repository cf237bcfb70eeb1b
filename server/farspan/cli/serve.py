"""`farspan serve`."""

import argparse
import os
import sys
from typing import Any

from farspan.errors import FarspanError, StoreUnavailable

_OPTIONS: dict[str, dict[str, Any]] = {
    "kernels": {
        "choices": ["exact", "stock", "sparse"],
        "help": "exact (default) reads a shared prefix once; sparse also approximates prefill",
    },
    "sparse_threshold": {"metavar": "SHARE", "help": "higher skips more (0 to 1, default: 0.1)"},
    "proof": {
        "choices": ["once", "always", "off"],
        "help": "check the kernels against stock at start-up (default: once on a GPU, else off)",
    },
    "keys": {"metavar": "FILE", "help": "named tenants with their keys and budgets, in TOML"},
    "compaction": {
        "choices": ["default", "window", "clear", "off"],
        "help": "window drops old turns, clear only stubs them, off refuses an overflow",
    },
    "compaction_threshold": {"metavar": "TOKENS", "help": "compact above this, though it fits"},
    "retention_share": {"metavar": "SHARE", "help": "of the KV pool, for retained prefixes (0.5)"},
    "tenant_retention_share": {"metavar": "SHARE", "help": "the same, for each tenant"},
    "scheduling": {"choices": ["fair", "stock"], "help": "fair lets short requests pass long ones"},
    "compaction_keep": {"metavar": "TOKENS", "help": "recent turns that a compaction leaves raw"},
    "memory": {"choices": ["model", "verbatim"], "help": "verbatim asks the model for no summary"},
    "background": {"choices": ["on", "off"], "help": "off prepares no checkpoint ahead"},
    "recall_tokens": {"metavar": "TOKENS", "help": "the most that a turn recalls; 0 is none"},
    "recall_depth": {"choices": ["deep", "light"], "help": "light recalls up to half as much"},
    "recall_model": {"metavar": "MODEL", "help": "an embedding model, to recall by meaning too"},
    "prose_model": {"metavar": "MODEL", "help": "an LLMLingua-2 model, to thin oversized prose"},
    "checkpoint_cache_mib": {
        "metavar": "MIB",
        "help": "for checkpoints and indexes (default: 512)",
    },
    "max_body_mib": {"metavar": "MIB", "help": "the largest request body (default: 64)"},
    "max_items": {"metavar": "N", "help": "the most messages in a request (default: 100000)"},
    "keep_alive_seconds": {"metavar": "S", "help": "the longest silence on a stream (default: 10)"},
    "store_url": {
        "metavar": "URL",
        "help": "postgresql://..., or memory (default: SQLite in FARSPAN_HOME)",
    },
    "store_default": {
        "choices": ["memory", "database", "off"],
        "help": "where a response goes if its request has no 'store' (default: memory)",
    },
    "store_days": {"metavar": "DAYS", "help": "how long a response is kept (default: 30)"},
    "store_mib": {"metavar": "MIB", "help": "the cap on responses in the database (default: 4096)"},
    "store_memory_mib": {"metavar": "MIB", "help": "the cap on those in memory (default: 256)"},
}


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "serve",
        help="run the OpenAI-compatible server",
        usage="farspan serve [MODEL] [options] [vLLM flags]",
        description="Run vLLM with farspan's plugins, on 127.0.0.1 unless --host is given.",
        epilog="MODEL and all other flags go to `vllm serve`. --help-vllm lists them.",
        allow_abbrev=False,
    )
    for name, option in _OPTIONS.items():
        parser.add_argument(f"--{name.replace('_', '-')}", **option)
    parser.add_argument("--help-vllm", action="store_true", help=argparse.SUPPRESS)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from pydantic import ValidationError

    from farspan.engine.frontend.auxiliary_models import check_installed
    from farspan.engine.launcher.launch import serve
    from farspan.settings import Settings, check_variables, complaint
    from farspan.store import database
    from farspan.store.sealing import Sealer
    from farspan.tenants import read_keys

    check_variables(os.environ)
    given = {name: value for name in _OPTIONS if (value := getattr(args, name)) is not None}
    try:
        settings = Settings(**given)
    except ValidationError as error:
        raise FarspanError(f"bad setting {complaint(error.errors()[0])}") from None
    if not args.help_vllm:  # a fault in these shows now, and not once the model has loaded
        if settings.keys:
            read_keys(settings.keys.expanduser())
        check_installed(settings.recall_model)
        Sealer.of(settings)
        try:
            database.connect(database.address(settings)).dispose()
        except StoreUnavailable as error:
            print(f"farspan: {error}. Starting without it", file=sys.stderr)
    serve(settings, ["--help=all"] if args.help_vllm else args.vllm_flags)
