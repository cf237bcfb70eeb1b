"""Real servers on the CPU, and ways to watch them."""

import contextlib
import os
import re
import signal
import time
from pathlib import Path

import httpx
import psutil

from farspan_bench.server import serving
from tiny_model import tiny_model

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WINDOW = 1024
CHAT = "/v1/chat/completions"
PACED = "--worker-extension-cls", "paced.Extension"
"""Flags for a tiny server whose answers a test interrupts."""


@contextlib.contextmanager
def on_cpu(home, *flags, **environment):
    """`farspan serve`, whose flags may name the modules of this folder."""
    paths = [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    own = {"FARSPAN_DEVICE": "cpu", "FARSPAN_HOME": str(home), "PYTHONPATH": os.pathsep.join(paths)}
    with serving(*flags, environment=own | environment) as server:
        try:
            yield server
        finally:
            if server.process.poll() is None:  # an orderly end takes seconds, and has its own test
                os.killpg(server.pid, signal.SIGKILL)


def small(home, *flags, **environment):
    """On real weights, for a test that reads an answer."""
    flags = "--max-model-len", str(WINDOW), "--memory", "verbatim", *flags
    return on_cpu(home, MODEL, *flags, **environment)


def tiny(home, *flags, tokenizer=MODEL, window=WINDOW, **environment):
    """On random weights, and under the name of the model whose tokenizer it has."""
    flags = "--served-model-name", tokenizer, "--memory", "verbatim", *flags
    return on_cpu(home, tiny_model(tokenizer, window), *flags, **environment)


def client(server, key=None):
    headers = {"authorization": f"Bearer {key}"} if key else None
    return httpx.Client(base_url=server.url, headers=headers, timeout=120)


def long_stream(http, tokens):
    body = {"prompt": "Count:", "max_tokens": tokens, "ignore_eos": True, "stream": True}
    body["stream_options"] = {"include_usage": True}
    return http.stream("POST", "/v1/completions", json=body)


def series(http, name):
    found = re.findall(rf"^{name}(?:{{.*}})? (\S+)", http.get("/metrics").text, re.MULTILINE)
    assert found, name
    return sum(map(float, found))


def soon(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def children(server):
    found = psutil.Process(server.pid).children(recursive=True)
    assert found
    return found


def are_gone(processes):
    def is_gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(is_gone, processes))
