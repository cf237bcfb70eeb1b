"""`farspan pack`, and the options and the report that `farspan ask` shares with it."""

import argparse
import copy
import json
import os
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from farspan.contexts import LeftOut, Pack

_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_MOST_NAMED = 12


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "pack",
        help="print files as one context",
        description="Print the context that `farspan ask` would send. It needs no server.",
    )
    option = parser.add_argument
    option("paths", nargs="+", metavar="PATH", help="a file or a folder; - is standard input")
    add_reading_options(option)
    option(
        "--model",
        default="ibm-granite/granite-4.0-350m",
        help="whose tokenizer counts (default: %(default)s)",
    )
    option("--no-count", action="store_true", help="count no tokens, and so need no tokenizer")
    option("--json", action="store_true", help="print the text and each file's tokens as JSON")
    parser.set_defaults(run=run)
    allow_options_between_paths(parser)


def allow_options_between_paths(parser: Any) -> None:
    """argparse can do that only for a whole command line, and calls its own method as it does."""
    parser.parse_known_args = copy.copy(parser).parse_known_intermixed_args


def add_reading_options(option: Callable[..., Any]) -> None:
    option("--strip", action="store_true", help="drop comments and blank lines")
    option("--exclude", action="append", default=[], metavar="PATTERN", help="as in .gitignore")
    option("--no-gitignore", action="store_true", help="also read what .gitignore names")
    option("--include-secrets", action="store_true", help="also read .env files and keys")
    option("--encoding", default="utf-8", help="of files with no byte order mark (default: utf-8)")


def read_files(paths: Sequence[str], args: argparse.Namespace) -> "Pack":
    from farspan.contexts import pack

    files = pack(
        paths,
        strip=args.strip,
        exclude=args.exclude,
        gitignore=not args.no_gitignore,
        secrets=args.include_secrets,
        encoding=args.encoding,
    )
    _report_left_out(files.left_out)
    return files


def run(args: argparse.Namespace) -> None:
    from farspan.contexts.documents import counted

    files = read_files(args.paths, args)
    files.require_text()
    text = files.text
    count = None if args.no_count else _counter(args.model)
    total = count(text) if count else None  # first, so that the counter knows what it is in for
    tokens = {x.path: count(x.text) for x in files.documents} if count else {}
    if args.json:
        rows = [{"path": x.path, "tokens": tokens.get(x.path)} for x in files.documents]
        left_out = list(map(asdict, files.left_out))
        record = {"text": text, "tokens": total, "files": rows, "left_out": left_out}
        return write(f"{json.dumps(record)}\n")
    write(text)
    for path in sorted(tokens, key=lambda path: -tokens[path])[:_MOST_NAMED]:
        say(f"{tokens[path]:>10,}  {path}")
    size = f": {total:,} tokens of {args.model}" if count else ""
    say(f"Packed {counted(len(files.documents), 'file')}{size}.")


def _counter(model: str) -> Callable[[str], int]:
    from farspan.planning import open_counter

    return open_counter(model, "name another --model, or give --no-count")


def write(text: str) -> None:
    """To standard output: as it is for a program, and unable to command a terminal."""
    try:
        sys.stdout.buffer.write((_inert(text) if sys.stdout.isatty() else text).encode())
        sys.stdout.buffer.flush()
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise SystemExit(141) from None


def say(line: str) -> None:
    print(_inert(line).replace("\n", "\\n"), file=sys.stderr, flush=True)


def some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more (see --json)" if names[_MOST_NAMED:] else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def _inert(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def _report_left_out(left_out: Sequence["LeftOut"]) -> None:
    by_rule = defaultdict(list)
    for item in left_out:
        if item.fault:
            say(f"Not read: {item.path}: {item.reason}.")
        else:
            by_rule[item.reason].append(item.path)
    for reason, paths in by_rule.items():
        say(f"Left out ({reason}): {some(paths)}")
