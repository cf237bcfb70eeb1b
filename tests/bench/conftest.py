"""A compatible server with no route of vLLM's or farspan's. Its tokens are words."""

import json
import re
import threading
import time
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from farspan.cli.main import main


def read_well(text):
    """Answers the needles' questions, in English and Korean, from all of the text."""
    if asked := re.search(r"What is (the door code of the \w+)\?", text):
        found = re.search(rf"(?i){asked[1]} is (\d+)", text)
    elif asked := re.search(r"(\w+의 출입 번호는) 무엇", text):
        found = re.search(rf"{asked[1]} (\d+)", text)
    elif asked := re.search(r"locker number of (the keeper of the \w+)\?", text):
        keeper = re.search(rf"(?i){asked[1]} is (\w+)", text)
        found = keeper and re.search(rf"locker number of {keeper[1]} is (\d+)", text)
    else:
        return "one two three four five"
    return f"It is {found[1]}." if found else "I do not know."


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path != "/v1/models" or self.server.card is None:
            return self.send_error(404)
        self._start(200)
        self.wfile.write(json.dumps({"data": [self.server.card]}).encode())

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        server.requests.append(body)
        server.keys.add(self.headers["authorization"])
        text = "\n".join(message["content"] or "" for message in body.get("messages", ()))
        size = len(body.get("prompt") or text.split()) + 5 * len(body.get("messages", ()))
        fault = server.fault(body, size)
        if fault == "refuse" or size + body["max_tokens"] > server.window:
            self._start(400)
            return self.wfile.write(b'{"error": {"message": "<b>refused</b>"}}')
        self._start(200)
        words = server.model(text).split()[: body["max_tokens"]]
        usage = {"prompt_tokens": size, "completion_tokens": len(words)}
        if not body.get("stream"):
            return self.wfile.write(json.dumps({"usage": usage}).encode())
        with suppress(OSError):
            self._stream(words, usage, "prompt" not in body, fault)

    def _stream(self, words, usage, is_chat, fault):
        self.wfile.write(b": keep-alive\n\n")
        if is_chat:
            self._event({"choices": [{"delta": {"role": "assistant", "content": ""}}]})
        time.sleep(self.server.first_token(usage["prompt_tokens"]))
        for word in words:
            self._event({"choices": [{"text": word, "delta": {"content": f"{word}\u2028"}}]})
            time.sleep(self.server.step)
        if fault == "error":
            self._event({"error": {"message": "the engine died"}})
        elif fault != "cut":
            self._event({"choices": [{"delta": {}, "finish_reason": "stop"}]})
            self._event({"choices": [], "usage": usage})
            self.wfile.write(b"data: [DONE]\n\n")

    def _event(self, event):
        self.wfile.write(f"data: {json.dumps(event, ensure_ascii=False)}\n\n".encode())

    def _start(self, status):
        self.send_response(status)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def start():
    """Starts a server, whose attributes are its script."""

    def start(window=2000):
        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), _Handler))
        server.url, server.window = f"http://127.0.0.1:{server.server_port}", window
        server.card = {"id": "no hub id", "max_model_len": window}
        server.requests, server.keys = [], set()
        server.model, server.fault = read_well, lambda body, size: None
        server.first_token, server.step = lambda size: 0, 0
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        stack.callback(server.shutdown)
        return server

    with ExitStack() as stack:
        yield start


@pytest.fixture
def scripted(start):
    return start()


@pytest.fixture
def bench(tmp_path):
    """Runs `farspan bench`. The result is its `results.json`, with its report under `page`."""

    def bench(*words, status=0):
        out = tmp_path / "out"
        assert main(["bench", *map(str, words), "--out", str(out)]) == status
        if (out / "results.json").exists():
            page = (out / "report.html").read_text()
            return json.loads((out / "results.json").read_text()) | {"page": page}

    return bench


@pytest.fixture(autouse=True)
def no_key_and_no_gpu(monkeypatch):
    for name in ("FARSPAN_API_KEY", "VLLM_API_KEY", "FARSPAN_DEVICE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
