"""Reads a request's body within limits, before vLLM spends anything on it."""

import codecs
import re
from typing import Any

import msgspec
import numpy as np
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import Receive

from farspan.errors import RequestError, RequestTooLarge

MAX_DEPTH = 64
VALUES_PER_ITEM = 50
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{},'))


async def read(receive: Receive, headers: Headers, max_mib: int) -> bytes:
    """A body that is declared too large is refused unread."""
    refusal = RequestTooLarge(
        f"the request body is over the limit of {max_mib} MiB (--max-body-mib)"
    )
    declared = headers.get("content-length", "")
    if declared.isdecimal() and int(declared) > max_mib << 20:
        raise refusal
    chunks, size = [], 0
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        chunks.append(message.get("body", b""))
        size += len(chunks[-1])
        if size > max_mib << 20:
            raise refusal
        if not message.get("more_body"):
            return b"".join(chunks)


def parse(body: bytes, max_items: int) -> Any:
    _check_structure(body, max_items * VALUES_PER_ITEM)
    try:
        value = msgspec.json.decode(body.removeprefix(codecs.BOM_UTF8))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise RequestError(f"the request body is not valid JSON: {_cause(body, error)}") from None
    if isinstance(value, dict) and (items := _count_items(value)) > max_items:
        raise RequestTooLarge(
            f"the request has {items} messages, parts and tools > {max_items} maximum (--max-items)"
        )
    return value


def _cause(body: bytes, error: Exception) -> str:
    pairs = rb"\\\\|\\u[dD][89abAB]..\\u[dD][c-fC-F]..|(\\u[dD][89a-fA-F]..)"
    if lone := next((match[1] for match in re.finditer(pairs, body) if match[1]), None):
        return f"{lone.decode('latin-1')} is a lone surrogate, half of a character"
    return str(error)


def _check_structure(body: bytes, max_values: int) -> None:
    """Bound what parsing would build, in a few passes that cost less than parsing does."""
    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(unescaped.translate(None, _NOT_STRUCTURE), np.uint8)
    quotes = marks == ord('"')
    marks = marks[~(np.logical_xor.accumulate(quotes) | quotes)]
    opens = (marks == ord("[")) | (marks == ord("{"))
    commas = marks == ord(",")
    if (values := int(np.count_nonzero(opens | commas))) > max_values:
        raise RequestTooLarge(
            f"the request has {values} JSON values > {max_values} maximum (--max-items)"
        )
    steps = np.where(opens[~commas][: 2 * max_values], np.int8(1), np.int8(-1))
    if (depth := int(steps.cumsum(dtype=np.int32).max(initial=0))) > MAX_DEPTH:
        raise RequestError(f"the request is nested {depth} levels deep > {MAX_DEPTH} maximum")


def _count_items(request: dict[str, Any]) -> int:
    """Messages, input items and tools. A message counts once for each of its parts and calls."""
    lists = [request.get(key) for key in ("messages", "input", "tools")]
    total = 0
    for item in (item for items in lists if isinstance(items, list) for item in items):
        if isinstance(item, dict):
            inner = (item.get(key) for key in ("content", "tool_calls", "output"))
            total += max(1, sum(len(parts) for parts in inner if isinstance(parts, list)))
        elif isinstance(item, list):  # a batch of conversations; numbers are token ids
            total += sum(isinstance(message, dict) for message in item)
        elif not isinstance(item, int):
            total += 1
    return total
