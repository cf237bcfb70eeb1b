"""Reads the server-sent events of a streamed completion."""

from collections.abc import Iterator
from typing import Any

import httpx
from httpx_sse import EventSource


def json_events(response: httpx.Response) -> Iterator[Any]:
    """Yield each event's JSON as it arrives. Keep-alives and the final `[DONE]` are skipped.

    httpx's `iter_lines` cannot do this: it also breaks lines at characters such as U+2028, which
    JSON leaves unescaped.
    """
    # httpx-sse refuses any other content type, and a compatible server may not label its stream.
    response.headers["content-type"] = "text/event-stream"
    for event in EventSource(response).iter_sse():
        if event.data.strip() not in ("", "[DONE]"):
            yield event.json()
