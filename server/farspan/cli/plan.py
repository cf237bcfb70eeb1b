"""`farspan plan`."""

import argparse
import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from farspan.cli.plan_flags import FLAGS
from farspan.errors import FarspanError

if TYPE_CHECKING:
    from farspan.planning import Plan


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "plan",
        help="see what fits on which GPUs, how fast, and at what cost",
        usage="farspan plan [MODEL] [options]",
        description="Plan a model's memory, speed and cost. It needs no engine, weights or GPU.",
        epilog="In token counts, as in vLLM's flags, k is 1,000 and K is 1,024; m is 1,000,000 "
        "and M is 1,048,576. In other counts all suffixes are decimal.",
        allow_abbrev=False,
    )
    option = parser.add_argument
    option("model", nargs="?", metavar="MODEL", help="a hub id, a folder or a config file")
    option("--json", action="store_true", help="print the whole plan as JSON")
    option("--files", nargs="+", metavar="PATH", help="count the tokens of files and folders")
    option("--tokenizer", metavar="MODEL", help="whose tokenizer counts them (default: MODEL's)")
    option("--url", help="ask a running server; the key is read from VLLM_API_KEY")
    option("--web", action="store_true", help="serve the planner's page on 127.0.0.1")
    option("--port", type=int, default=8001, help="of the page (default: %(default)s)")
    option("--list-gpus", action="store_true", help="print the GPU table")
    option("--gpu-file", metavar="FILE", help="more GPUs, in TOML (default: FARSPAN_GPU_FILE)")
    for title, flags in FLAGS.items():
        group = parser.add_argument_group(title)
        for name, flag in flags.items():
            settings = dict(flag)
            own = ("no-" if flag.get("action") == "store_false" else "") + name.replace("_", "-")
            spellings = (f"--{word}" for word in (own, *settings.pop("aliases", ())))
            group.add_argument(*spellings, dest=name, default=None, **settings)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from farspan.cli import plan_printing
    from farspan.planning import gpu_table, read_calibration

    names = (name for flags in FLAGS.values() for name in flags)
    given = {name: value for name in names if (value := getattr(args, name)) is not None}
    if args.calibration is not None:
        if args.web:
            raise FarspanError("the page takes no calibration: drop --web or --calibration")
        given["calibration"] = read_calibration(args.calibration).model_dump()
    if args.list_gpus:
        plan_printing.print_gpus(gpu_table(args.gpu_file), args.json)
    elif args.web:
        from farspan.web.standalone import serve_page

        serve_page(args.model, given, gpu_table(args.gpu_file), args.port)
    else:
        plan = _ask_server(args, given) if args.url else _plan_here(args, given)
        if args.json:
            print(json.dumps(asdict(plan)))
        else:
            plan_printing.print_plan(plan)


def _plan_here(args: argparse.Namespace, given: dict[str, Any]) -> "Plan":
    from farspan import planning

    options, files = planning.Options(**given), None
    if args.files:
        if not (tokenizer := args.tokenizer or args.model):
            raise FarspanError("--files needs MODEL or --tokenizer")
        files = planning.count_texts(
            planning.read_texts(args.files), planning.open_counter(tokenizer)
        )
    return planning.plan(args.model, options, files=files, gpus=planning.gpu_table(args.gpu_file))


def _ask_server(args: argparse.Namespace, given: dict[str, Any]) -> "Plan":
    from pydantic import TypeAdapter

    from farspan.connection import Connection
    from farspan.planning import Plan, read_texts

    if args.model or args.tokenizer or args.gpu_file:
        raise FarspanError("--url plans the server's model: drop MODEL, --tokenizer and --gpu-file")
    body = given | ({"files": dict(read_texts(args.files))} if args.files else {})
    with Connection(args.url) as server, server.call("POST", "/v1/plan", json=body) as reply:
        return TypeAdapter(Plan).validate_json(reply.read())
