"""Seeded agent conversations. Their text is the source of Python's standard library."""

import json
import random
import sysconfig
from functools import cache
from pathlib import Path

from farspan.compaction.messages import Wire
from farspan_bench.client import dialects
from farspan_bench.client.dialects import Request

Step = tuple[str | None, str, str]
"""What the person says first, if anything; a call's arguments; its result."""


@cache
def corpus() -> str:
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return "\n".join(file.read_text("utf-8") for file in files)


def text(rng: random.Random, chars: int) -> str:
    source = corpus()
    start = rng.randrange(len(source))
    return (source[start : start + chars] + source[:chars] * (chars // len(source) + 1))[:chars]


def steps(seed: int, chars: int, result_chars: int = 2000) -> list[Step]:
    """An agent that reads files, with a person who speaks before every tenth call."""
    rng = random.Random(seed)
    made: list[Step] = []
    while chars > 0:
        n = len(made)
        words = None if n % 10 else f"Now check part {seed}-{n}. Do not edit module_{n}.py."
        result = text(rng, rng.randint(result_chars // 10, result_chars * 19 // 10))
        made.append((words, json.dumps({"path": f"lib/module_{n}.py"}), result))
        chars -= len(result)
    return made


def messages(history: list[Step]) -> list[Wire]:
    made: list[Wire] = []
    for number, (words, arguments, result) in enumerate(history):
        if words:
            made.append({"role": "user", "content": words})
        function = {"name": "read", "arguments": arguments}
        call = {"id": f"call_{number}", "type": "function", "function": function}
        made.append({"role": "assistant", "content": None, "tool_calls": [call]})
        made.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return made


def request(protocol: str, model: str, history: list[Step]) -> Request:
    """A streamed request for one token."""
    items = dialects.items(protocol, messages(history))
    return dialects.request(protocol, model, items) | {"stream": True}
