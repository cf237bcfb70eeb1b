"""The ways in which a server ends, and what its successor finds."""

import itertools
import json
import signal
from concurrent.futures import ThreadPoolExecutor

import httpx

from conversations import SYSTEM, assistant, chatter, user
from servers import CHAT, MODEL, PACED, are_gone, children, client, long_stream, soon, tiny

KEY = "the-key-of-a-team-with-a-budget"
HISTORY = [SYSTEM, user("Never use tabs."), *chatter(20)]


def next_turn(http, messages):
    body = {"messages": messages, "max_tokens": 4, "temperature": 0, "return_token_ids": True}
    reply = http.post(CHAT, json=body).raise_for_status()
    prompt, (choice,) = reply.json()["prompt_token_ids"], reply.json()["choices"]
    return reply.headers["x-farspan-compacted"], prompt, choice["message"]


def test_kill_loses_nothing_acknowledged_and_sigterm_drains(tmp_path):
    keys = tmp_path / "keys.toml"
    keys.write_text(f'[tenant.team]\nkeys = ["{KEY}"]\ndaily_tokens = 1_000_000')
    flags, acknowledged = ("--keys", str(keys), "--background", "off", *PACED), []

    def store_until_killed(http):
        for number in itertools.count():
            body = {"model": MODEL, "input": f"Say {number}.", "max_output_tokens": 2}
            try:
                acknowledged.append(http.post("/v1/responses", json=body | {"store": True}).json())
            except httpx.TransportError:
                return

    with tiny(tmp_path, *flags) as server, client(server, KEY) as http:
        before, orphans = next_turn(http, HISTORY), children(server)
        with ThreadPoolExecutor(4) as threads:
            writers = [threads.submit(store_until_killed, http) for _ in range(4)]
            soon(lambda: len(acknowledged) > 30)
            server.process.kill()
        assert all(writer.exception() is None for writer in writers)
        soon(lambda: are_gone(orphans))

    with tiny(tmp_path, *flags) as server, client(server, KEY) as http:
        for response in acknowledged:
            assert http.get(f"/v1/responses/{response['id']}").json() == response
        prompts = sum(response["usage"]["input_tokens"] for response in acknowledged)
        (budget,) = http.get("/v1/usage").json()["budgets"]
        assert budget["spent"] + budget["held"] > prompts
        assert next_turn(http, HISTORY) == before
        assert next_turn(http, [*HISTORY, assistant(), user("Go on.")])

        processes = children(server)
        with long_stream(http, 200) as stream:
            lines = filter(None, stream.iter_lines())
            next(lines)
            server.process.send_signal(signal.SIGTERM)
            soon(lambda: http.get("/health").status_code == 503)
            refusal = http.post(CHAT, json={"messages": HISTORY})
            assert (refusal.status_code, refusal.headers["retry-after"]) == (503, "1")
            *_, last, done = lines
        assert json.loads(last.removeprefix("data: "))["usage"]["completion_tokens"] == 200
        assert done == "data: [DONE]"
        assert server.process.wait(60) == 0
        soon(lambda: are_gone(processes))
