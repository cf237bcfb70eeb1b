"""Seeded agent conversations. Their text is the source of Python's standard library."""

import json
import random
import sysconfig
from functools import cache
from pathlib import Path
from typing import Any

Request = dict[str, Any]
Step = tuple[str | None, str, str]
"""What the person says first, if anything; a call's arguments; its result."""

PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}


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


def request(protocol: str, model: str, history: list[Step]) -> Request:
    """A streamed request for one token."""
    items: list[Request] = []
    for number, (words, arguments, result) in enumerate(history):
        if words:
            items.append({"role": "user", "content": words})
        items += _call_and_result(protocol, f"call_{number}", arguments, result)
    if protocol == "responses":
        return {"model": model, "input": items, "max_output_tokens": 1, "stream": True}
    return {"model": model, "messages": items, "max_tokens": 1, "stream": True}


def _call_and_result(protocol: str, call_id: str, arguments: str, result: str) -> list[Request]:
    function = {"name": "read", "arguments": arguments}
    if protocol == "responses":
        return [
            {"type": "function_call", "call_id": call_id, **function},
            {"type": "function_call_output", "call_id": call_id, "output": result},
        ]
    if protocol == "messages":
        use = {"type": "tool_use", "id": call_id, "name": "read", "input": json.loads(arguments)}
        answer = {"type": "tool_result", "tool_use_id": call_id, "content": result}
        return [{"role": "assistant", "content": [use]}, {"role": "user", "content": [answer]}]
    call = {"id": call_id, "type": "function", "function": function}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call_id, "content": result},
    ]
