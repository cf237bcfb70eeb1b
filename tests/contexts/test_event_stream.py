import json

import httpx
import pytest

from farspan.contexts.event_stream import json_events


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("chunk_bytes", [1, 1000])
def test_unicode_line_breaks_stay_inside_an_event(newline, chunk_bytes):
    events = [{"text": f"가{mark}b"} for mark in "\u2028\u2029\x85"]
    lines = [f"data: {json.dumps(event, ensure_ascii=False)}" for event in events]
    lines = [": keep-alive", "event: ping", *lines, "data: [DONE]"]
    body = "".join(line + 2 * newline for line in lines).encode()
    chunks = (body[at : at + chunk_bytes] for at in range(0, len(body), chunk_bytes))
    assert list(json_events(httpx.Response(200, content=chunks))) == events


def test_an_event_is_yielded_before_the_next_chunk_is_read():
    chunks = iter([b"data: 1\n\n", b"data: 2\n\n"])
    events = json_events(httpx.Response(200, content=chunks))
    assert next(events) == 1 and list(chunks) == [b"data: 2\n\n"]
