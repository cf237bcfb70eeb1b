"""`farspan compact`."""

import argparse
import json
import os
import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from farspan.cli.arguments import positive

if TYPE_CHECKING:
    from farspan.compaction.report import Report


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "compact",
        help="show what the server would make of a conversation",
        description="Compact a conversation as the server would. It needs no engine or weights.",
    )
    option = parser.add_argument
    option(
        "file", metavar="FILE", help="a Chat Completions request or a list of messages; - is stdin"
    )
    option(
        "--model",
        default="ibm-granite/granite-4.0-350m",
        help="whose template counts (default: %(default)s)",
    )
    option("--window", type=positive, metavar="N", help="the context window (default: the model's)")
    option("--max-tokens", type=positive, metavar="N", help="the longest answer to keep room for")
    option("--threshold", type=positive, metavar="N", help="compact above this, though it fits")
    option("--policy", choices=["default", "window", "clear"], default="default")
    option("--keep", type=positive, metavar="N", help="tokens of recent turns to leave raw")
    texts: dict[str, Any] = {"action": "append", "default": [], "metavar": "TEXT"}
    option("--pin", **texts, help="keep the message with TEXT")
    option("--optional", **texts, help="drop the message with TEXT first")
    option("--note", **texts, help="show TEXT if it is relevant")
    option("--recall-depth", choices=["deep", "light"], default="deep")
    option("--recall-model", metavar="MODEL", help="an embedding model, to recall by meaning too")
    option("--prose-model", metavar="MODEL", help="an LLMLingua-2 model, to thin oversized prose")
    option("--shorten-newest", action="store_true", help="shorten the newest message if need be")
    option("--json", action="store_true", help="print the messages and the report as JSON")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from farspan.compaction.budget import Policy
    from farspan.compaction.cache import Cache
    from farspan.compaction.compactor import Compactor
    from farspan.compaction.files import read_request
    from farspan.compaction.history import History, Marks
    from farspan.compaction.token_counts import TokenCounts

    request = read_request(args.file)
    history = History(request["messages"], Marks(args.pin, args.optional, notes=args.note))

    if not (args.recall_model or args.prose_model or any(m.media for m in history.messages)):
        _do_without_torch()
    from farspan.engine.frontend.auxiliary_models import AuxiliaryModels
    from farspan.tokens.offline import OfflineCounter

    scorers = AuxiliaryModels(args.recall_model, args.prose_model).of()
    counter = OfflineCounter(args.model, request["tools"])
    window = args.window or counter.window()
    policy = Policy(
        window,
        args.max_tokens,
        args.threshold,
        args.shorten_newest,
        args.policy,
        args.keep,
        recall_depth=args.recall_depth,
    )
    result = Compactor(history, policy, TokenCounts(counter, scorers), Cache(max_bytes=0)).fit()
    if args.json:
        print(json.dumps({"messages": result.messages, "report": asdict(result.report)}))
    else:
        _print_table(result.report)


def _do_without_torch() -> None:
    """transformers imports torch wherever that is installed, which takes seconds."""
    if sys.argv[1:2] == ["compact"]:  # else the process is a caller's, who may want torch later
        sys.modules["torch"] = None  # type: ignore[assignment]
        os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")


def _print_table(report: "Report") -> None:
    from farspan.cli.tables import print_table

    if not report.compacted:
        print(f"Unchanged: {report.tokens_after:,} tokens fit a window of {report.window:,}.")
        return
    figures = ((s.name, s.tokens_before, s.tokens_after) for s in report.stages)
    rows = [(name, before, after, before - after) for name, before, after in figures]
    print_table(("stage", "tokens before", "after", "removed"), rows)
    print(
        f"Messages: {report.messages_before:,} -> {report.messages_after:,}. "
        f"Window: {report.window:,}. Compactions: {report.compactions:,}. "
        f"Memory: {report.memory_tokens:,} tokens.\n"
        f"Left out of it: {report.user_messages_left_out:,} of the user's messages, "
        f"{report.commitments_left_out:,} likely orders, "
        f"{report.standing_left_out:,} tokens of standing context. "
        f"Left to recall: {report.left_to_recall:,} messages."
    )
