"""Two replicas that share PostgreSQL and a secret, behind vllm-router."""

import contextlib
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx

import postgres
from conversations import chatter, user
from farspan_bench.server import free_port
from servers import CHAT, MODEL, are_gone, children, client, series, soon, tiny

HISTORY = [user("Always say that the door code is 7413."), *chatter(4)]


@contextlib.contextmanager
def routing(*replicas):
    port = free_port()
    command = [Path(sys.executable).with_name("vllm-router"), "--policy", "cache_aware"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--log-level", "error"]
    command += ["--prometheus-host", "127.0.0.1", "--prometheus-port", str(free_port())]
    command += ["--worker-startup-check-interval", "1", "--health-check-interval-secs", "1"]
    command += ["--health-failure-threshold", "1", "--worker-urls", *(r.url for r in replicas)]
    with (
        subprocess.Popen(command, stdout=subprocess.DEVNULL) as router,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120) as http,
    ):

        def is_up():
            with contextlib.suppress(httpx.TransportError):
                return http.get("/v1/models").is_success

        try:
            soon(is_up)
            yield http
        finally:
            router.kill()


def respond(http, **fields):
    return http.post("/v1/responses", json={"model": MODEL, "max_output_tokens": 2, **fields})


def size(reply):
    return reply.raise_for_status().json()["usage"]["input_tokens"]


def test_a_conversation_outlives_its_replica_and_the_replica_its_database(tmp_path):
    with contextlib.ExitStack() as stack:
        database = stack.enter_context(postgres.running())
        shared = {"FARSPAN_SECRET": "a-secret-that-both-replicas-share", "OMP_NUM_THREADS": "1"}
        # A replica must start without its database, so the second's way there opens only later.
        url, link = database.url.format("postgres"), database.folder / "link"
        urls = {"a": url, "b": url.replace(str(database.folder), str(link))}
        starts = [tiny(tmp_path / name, FARSPAN_STORE_URL=urls[name], **shared) for name in urls]
        with ThreadPoolExecutor() as threads:
            replicas = list(threads.map(stack.enter_context, starts))
        assert ["Starting without it" in r.log.read_text() for r in replicas] == [False, True]
        database.stop()
        link.symlink_to(database.folder)
        database.start()
        direct = [stack.enter_context(client(replica)) for replica in replicas]
        http = stack.enter_context(routing(*replicas))

        long = {"model": MODEL, "messages": [*HISTORY, *chatter(20, 1)], "max_tokens": 2}
        compacted = http.post(CHAT, json=long).headers["x-farspan-compacted"]
        stored = respond(http, input=HISTORY, store=True).json()
        asked = [{"type": "compaction", "compact_threshold": 300}]
        item = respond(http, input=HISTORY, context_management=asked).json()["output"][0]
        assert item["type"] == "compaction"
        resumed = size(respond(http, input=[item, user("Go on.")]))

        served = [series(each, "vllm:prompt_tokens_total") for each in direct]
        failing = replicas[served.index(max(served))]
        processes = children(failing)
        max(processes, key=lambda process: process.memory_info().rss).kill()  # its engine
        assert failing.process.wait(60) != 0
        soon(lambda: are_gone(processes))

        assert http.post(CHAT, json=long).headers["x-farspan-compacted"] == compacted
        assert http.get(f"/v1/responses/{stored['id']}").json() == stored
        later = respond(http, input="Go on.", previous_response_id=stored["id"], store=True)
        assert size(later) > stored["usage"]["input_tokens"]
        assert size(respond(http, input=[item, user("Go on.")])) == resumed

        survivor = direct[1 - replicas.index(failing)]
        database.stop()
        assert size(respond(survivor, input=[item, user("Go on.")], store=False)) == resumed
        refusal = respond(survivor, input="Hi.", store=True)
        assert (refusal.status_code, refusal.json()["error"]["code"]) == (503, "store_unavailable")
        database.start()
        assert survivor.get(f"/v1/responses/{later.json()['id']}").is_success
