"""Chat Completions messages, as a client of each protocol would send them."""

from collections.abc import Iterator, Sequence
from typing import Any

from farspan.compaction.messages import Wire, arguments_of, as_text, text_of

Request = dict[str, Any]

PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}


def items(protocol: str, messages: Sequence[Wire]) -> list[Wire]:
    if protocol == "chat":
        return list(messages)
    convert = _response_items if protocol == "responses" else _anthropic_messages
    return [item for message in messages for item in convert(message)]


def request(
    protocol: str, model: str, history: list[Wire], tools: list[Wire] | None = None
) -> Request:
    """For one token. `history` is already in the protocol's form."""
    functions = [tool["function"] for tool in tools or ()]
    body: Request = {"messages": history, "max_tokens": 1}
    if protocol == "responses":
        body = {"input": history, "max_output_tokens": 1, "store": False}
        tools = [{"type": "function", **function} for function in functions]
    elif protocol == "messages":
        if history[0]["role"] == "system":
            body |= {"system": history[0]["content"], "messages": history[1:]}
        tools = [
            {"name": f["name"], "description": f.get("description", "")}
            | {"input_schema": f.get("parameters", {"type": "object"})}
            for f in functions
        ]
    return {"model": model, **body, **({"tools": tools} if tools else {})}


def _response_items(message: Wire) -> Iterator[Wire]:
    text = text_of(message)
    if message["role"] == "tool":
        call_id = message.get("tool_call_id")
        yield {"type": "function_call_output", "call_id": call_id, "output": text}
    elif text or not message.get("tool_calls"):
        yield {"role": message["role"], "content": text}
    for call in message.get("tool_calls") or ():
        name, arguments = call["function"]["name"], as_text(arguments_of(call))
        yield {"type": "function_call", "call_id": call["id"], "name": name, "arguments": arguments}


def _anthropic_messages(message: Wire) -> Iterator[Wire]:
    role, text = message["role"], text_of(message)
    blocks: list[Wire] = [{"type": "text", "text": text}] if text else []
    if role == "tool":
        result = {"tool_use_id": message.get("tool_call_id"), "content": text}
        role, blocks = "user", [{"type": "tool_result", **result}]
    for call in message.get("tool_calls") or ():
        use = {"id": call["id"], "name": call["function"]["name"], "input": arguments_of(call)}
        blocks.append({"type": "tool_use", **use})
    if blocks:
        yield {"role": "system" if role == "developer" else role, "content": blocks}
