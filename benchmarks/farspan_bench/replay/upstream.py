"""The counting engine over HTTP, for a gateway to call in place of a model."""

import contextlib
import json
import threading
import time
import uuid
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from farspan.compaction.messages import Wire, read_messages
from farspan.errors import FarspanError
from farspan.tokens.offline import OfflineCounter
from farspan_bench.replay.counting import CountingEngine
from farspan_bench.replay.turns import SUMMARY_TOKENS, Turn

_SUMMARY = f"<summary>{' word' * SUMMARY_TOKENS}</summary>"


class Upstream:
    """It answers all with a summary's worth of text. A turn's last request is taken for its own."""

    def __init__(self, counter: OfflineCounter) -> None:
        self._counter, self._lock = counter, threading.Lock()
        self.reset()

    def reset(self) -> None:
        self._engine = CountingEngine(self._counter)
        self.begin()

    def begin(self) -> None:
        self._requests: list[tuple[list[Wire], list[Wire] | None, int, int]] = []

    def end(self, turn: Turn, reply: Wire) -> list[Wire] | None:
        if turn.error or not self._requests:
            return None
        *summaries, (prompt, tools, turn.prompt_tokens, turn.waited) = self._requests
        for _, _, size, computed in summaries:
            turn.waited += computed + SUMMARY_TOKENS
            turn.summary_tokens += size
            turn.summary_cached += size - computed
        turn.compacted, turn.seconds = bool(summaries), None
        self._engine.answer(prompt, reply, tools)
        return prompt

    def respond(self, path: str, body: dict[str, Any]) -> dict[str, Any]:
        is_chat = path.endswith("/chat/completions")
        messages = read_messages(body["messages"] if is_chat else _messages(body))
        tools = [t if is_chat else {"function": t} for t in body.get("tools") or ()] or None
        with self._lock:
            ids = self._counter.ids(messages, tools=tools)
            self._requests.append((messages, tools, len(ids), self._engine.compute(ids)))
        return (_completion if is_chat else _response)(body["model"], len(ids))

    @contextlib.contextmanager
    def listening(self, port: int) -> Iterator[None]:
        respond = self.respond

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                self._send({"object": "list", "data": []})

            def do_POST(self) -> None:
                body = self.rfile.read(int(self.headers["content-length"]))
                self._send(respond(self.path, json.loads(body)))

            def _send(self, reply: dict[str, Any]) -> None:
                self.send_response(200)
                self.send_header("content-type", "application/json")
                self.end_headers()
                self.wfile.write(json.dumps(reply).encode())

            def log_message(self, format: str, *args: Any) -> None:
                pass

        try:
            server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
        except OSError as error:
            raise FarspanError(f"cannot listen on port {port}: {error.strerror}") from None
        with server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            try:
                yield
            finally:
                server.shutdown()


def _messages(body: dict[str, Any]) -> list[Wire]:
    """A Responses request's items. Calls join the assistant message before them, as in vLLM."""
    messages = [{"role": "system", "content": text} for text in [body.get("instructions")] if text]
    for item in body["input"]:
        if item.get("type") == "function_call":
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": None})
            function = {"name": item["name"], "arguments": item["arguments"]}
            call = {"id": item["call_id"], "type": "function", "function": function}
            messages[-1].setdefault("tool_calls", []).append(call)
        elif item.get("type") == "function_call_output":
            messages.append({"role": "tool", "content": item["output"]})
        else:
            messages.append({"role": item["role"], "content": item["content"]})
    return messages


def _completion(model: str, size: int) -> dict[str, Any]:
    message = {"role": "assistant", "content": _SUMMARY}
    return {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": model,
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": size, "completion_tokens": 1, "total_tokens": size + 1},
    }


def _response(model: str, size: int) -> dict[str, Any]:
    content = [{"type": "output_text", "text": _SUMMARY, "annotations": []}]
    message = {"type": "message", "role": "assistant", "status": "completed", "content": content}
    return {
        "id": f"resp_{uuid.uuid4().hex}",
        "object": "response",
        "created_at": int(time.time()),
        "model": model,
        "status": "completed",
        "output": [{"id": f"msg_{uuid.uuid4().hex}", **message}],
        "usage": {"input_tokens": size, "output_tokens": 1, "total_tokens": size + 1},
    }
