"""Faults that a server lives through."""

import contextlib
import itertools
import json
import os
import random
import re
import resource
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

import sabotage
from conversations import SYSTEM, assistant, chatter, document, user
from servers import CHAT, MODEL, PACED, client, long_stream, series, soon, tiny

QUEUE, KEY = 6, "the-key-of-a-team-with-a-budget"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    (home / "keys.toml").write_text(f'[tenant.team]\nkeys = ["{KEY}"]\ndaily_tokens = 10_000_000')
    flags = "--max-num-queued-reqs", str(QUEUE), "--middleware", "sabotage.Middleware", *PACED
    with tiny(home, *flags, "--keys", str(home / "keys.toml"), "--api-key", "operator") as up:
        yield up


@pytest.fixture
def http(server):
    with client(server, "operator") as http:
        soon(lambda: not busy(http))
        yield http


def busy(http):
    names = "vllm:num_requests_running", "vllm:num_requests_waiting", "farspan_background_jobs"
    return sum(series(http, name) for name in names)


def ask(http, path, words="Hello.", **fields):
    messages = [user(words)] if isinstance(words, str) else words
    body = {"messages": messages, "max_tokens": 2}
    if path == "/v1/responses":
        body = {"input": messages, "max_output_tokens": 2}
    return http.post(path, json={"model": MODEL, **body, **fields})


PATHS = CHAT, "/v1/responses", "/v1/messages"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", PATHS)
def test_a_client_that_disconnects_frees_its_work(server, http, path, stream):
    before = series(http, "vllm:generation_tokens_total")
    longest = {"max_output_tokens" if "responses" in path else "max_tokens": 900}
    words = [user("Repeat this for ever: " + "one two " * 30), assistant("one two " * 9)]
    body = {"model": MODEL, "input" if "responses" in path else "messages": words, **longest}
    data = json.dumps(body | {"stream": stream, "ignore_eos": True, "temperature": 0}).encode()
    head = (
        f"POST {path} HTTP/1.1\r\nhost: a\r\nx-api-key: operator\r\ncontent-type: application/json"
    )
    with socket.create_connection(("127.0.0.1", http.base_url.port)) as connection:
        connection.sendall(f"{head}\r\ncontent-length: {len(data)}\r\n\r\n".encode() + data)
        soon(lambda: series(http, "vllm:num_requests_running"))
    soon(lambda: not busy(http))
    assert series(http, "vllm:generation_tokens_total") - before < 300


def test_a_full_queue_answers_503_and_then_recovers(http):
    with contextlib.ExitStack() as streams:
        for _ in range(QUEUE):
            streams.enter_context(long_stream(http, 900))
        soon(lambda: series(http, "vllm:num_requests_running") == QUEUE)
        for path, stream in itertools.product(PATHS, (False, True)):
            assert ask(http, path, stream=stream).status_code == 503, (path, stream)
        assert series(http, "vllm:num_requests_running") == QUEUE  # none waited for a place
    soon(lambda: ask(http, CHAT).is_success)


def test_with_the_disk_full_only_what_needs_the_store_fails(server, http):
    kept = ask(http, "/v1/responses", store=True).json()["id"]
    limits = resource.prlimit(server.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        assert all(ask(http, path).is_success for path in PATHS)
        with client(server, KEY) as budgeted:
            refusals = ask(http, "/v1/responses", store=True), ask(budgeted, CHAT, stream=True)
        assert [reply.status_code for reply in refusals] == [503, 503]
        assert {reply.json()["error"]["code"] for reply in refusals} == {"store_unavailable"}
    finally:
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, limits)
    assert ask(http, "/v1/responses", store=True, previous_response_id=kept).is_success


@pytest.mark.parametrize("word", [sabotage.RAISE, sabotage.LOSE])
def test_a_fault_in_compaction_sends_the_prompt_as_it_came_or_nothing(server, http, word):
    fits = [SYSTEM, user("Hi."), *chatter(3), assistant(), user(f"{word} {document(20)}")]
    sent = http.post("/tokenize", json={"messages": fits}).json()["count"]
    reply = ask(http, CHAT, fits, farspan={"threshold": sent - 20})
    assert reply.json()["usage"]["prompt_tokens"] == sent
    assert "x-farspan-compacted" not in reply.headers
    before = series(http, "vllm:prompt_tokens_total")
    overflows = [*fits[:-2], *chatter(2, 1), assistant(), user(f"{word} {document(45)}")]
    for path in PATHS:
        refusal = ask(http, path, overflows[1:])
        assert refusal.status_code == 500 and "compaction failed" in refusal.text, path
    assert series(http, "vllm:prompt_tokens_total") == before
    assert "Compaction failed" in server.log.read_text()
    assert document(45) not in server.log.read_text()


def test_oversized_input_is_refused_under_a_memory_cap(server, http):
    process = psutil.Process(server.pid)
    limits = resource.prlimit(server.pid, resource.RLIMIT_DATA)
    cap = process.memory_info().data + (600 << 20)
    resource.prlimit(server.pid, resource.RLIMIT_DATA, (cap, limits[1]))
    bodies = {
        "endless": (b" " * (1 << 20) for _ in range(2048)),
        "many items": b'{"messages": [' + b'{"role": "user"},' * 2_000_000 + b"{}]}",
        "many values": b'{"a": [' + b"0," * 25_000_000 + b"0]}",
        "deep": b"[" * 1_000_000,
    }
    try:
        for name, body in bodies.items():
            with contextlib.suppress(httpx.WriteError, httpx.ReadError):  # refused in mid-upload
                reply = http.post(CHAT, content=body, headers={"content-type": "application/json"})
                assert reply.status_code in (400, 413), name
        assert ask(http, CHAT).is_success
    finally:
        resource.prlimit(server.pid, resource.RLIMIT_DATA, limits)
    assert "MemoryError" not in server.log.read_text()


def test_schemathesis_finds_no_server_error(server, http, tmp_path):
    ours = r"^/v1/(plan|usage|retained_prefixes|models|compaction|responses/|messages/count)"
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
    command += ["--header", "x-api-key: operator", "--include-path-regex", ours, "--seed", "1"]
    command += ["--checks", "not_a_server_error", "--phases", "fuzzing", "--max-examples", "15"]
    command += ["--suppress-health-check", "all"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout[-6000:]
    assert int(re.search(r"Tested: (\d+)", done.stdout)[1]) >= 14


def test_a_soak_of_mixed_traffic_has_no_error_and_flat_memory(server, http):
    """Set FARSPAN_SOAK_ROUNDS for a longer one."""
    history = [user("Hi."), *chatter(12)]

    def one(seed):
        rng = random.Random(seed)
        with client(server, rng.choice([KEY, "operator"])) as own:
            if seed % 8 == 0:
                with long_stream(own, 200) as reply:
                    next(reply.iter_lines())
                return reply.status_code
            words = (
                [*history, assistant(), user(f"Go {seed}.")] if seed % 8 == 1 else f"Say {seed}."
            )
            path = rng.choice(PATHS)
            stored = {"store": rng.random() < 0.5} if "responses" in path else {}
            reply = ask(own, path, words, stream=rng.random() < 0.5, **stored)
            assert '"error":{' not in reply.text
            return reply.status_code

    process = psutil.Process(server.pid)
    sizes, logged = [], len(server.log.read_text())
    with ThreadPoolExecutor(4) as threads:
        for lap in range(int(os.environ.get("FARSPAN_SOAK_ROUNDS", 5))):
            assert set(threads.map(one, range(lap * 40, lap * 40 + 40))) == {200}
            soon(lambda: not busy(http))
            sizes.append((process.memory_info().rss >> 20, process.num_fds()))
    print("MiB and open files of the API server after each round:", sizes)
    assert sizes[-1][0] - sizes[1][0] < 30 and sizes[-1][1] - sizes[1][1] < 10
    assert "Traceback" not in server.log.read_text()[logged:]
