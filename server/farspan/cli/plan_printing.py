"""Prints plans and the GPU table."""

import json
import re
import sys
from collections.abc import Sequence

from rich.console import Console
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from farspan.planning import Gpu, Plan
from farspan.planning.quantities import SUFFIXES
from farspan.planning.report import tables

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_ASCII = str.maketrans({"×": "x", "·": "*", "²": "^2", "√": "sqrt "})


def print_plan(plan: Plan) -> None:
    console = Console(highlight=False)
    console.print(_text(plan.verdict, "bold green" if plan.fits else "bold red"), soft_wrap=True)
    console.print(_text(tables.summary(plan)), soft_wrap=True)
    for table in tables.tables(plan):
        console.print()
        _print_table(console, table)
    commands = [(f"It would fit with {r.summary}:", r.command) for r in plan.remedies]
    for title, command in [("Serve it with:", plan.command)] if plan.command else commands:
        console.print()
        console.print(_text(title, "bold"))
        console.print(_text(f"  {command}"), soft_wrap=True)
    console.print()
    for note in (*plan.notes, f"{SUFFIXES}."):
        console.print(_text(f"- {note}"), soft_wrap=True)


def print_gpus(gpus: Sequence[Gpu], as_json: bool) -> None:
    if as_json:
        print(json.dumps([gpu.model_dump() for gpu in gpus]))
        return
    rows: list[tables.Row] = [
        (g.name, *(f"{n:,g}" for n in (g.memory_gib, g.tflops, g.bandwidth_gbs, g.link_gbs)))
        for g in gpus
    ]
    columns = "", "GiB", "TFLOP/s", "GB/s", "link GB/s"
    table = tables.Table("GPUs", rows, columns, ["--json gives the source of each."])
    _print_table(Console(highlight=False), table)


def _print_table(console: Console, table: tables.Table) -> None:
    label, *others = table.columns or ("", "", "")
    columns = [Column(label, overflow="fold"), *(Column(n, justify="right") for n in others)]
    if not table.columns:
        columns[-1].justify, columns[-1].style = "left", "dim"
    grid = Table(*columns, box=None, show_header=bool(table.columns), pad_edge=False)
    for row in table.rows:
        grid.add_row(*map(_text, row))
    console.print(_text(table.title, "bold"))
    console.print(Padding.indent(grid, 2))
    for line in table.footer:
        console.print(_text(f"  {line}"), soft_wrap=True)


def _text(text: str, style: str = "") -> Text:
    """Names come from users: they carry neither markup nor control characters to the terminal."""
    encoding = sys.stdout.encoding or "utf-8"
    text = _CONTROL.sub("?", text if "utf" in encoding.lower() else text.translate(_ASCII))
    return Text(text.encode(encoding, "replace").decode(encoding), style)
