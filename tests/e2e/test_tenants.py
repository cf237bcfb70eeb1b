"""Named tenants, their budgets and their usage, on the real server."""

import json
import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import pytest

from conversations import document, user
from farspan.cli.main import main

pytestmark = pytest.mark.tiny_model

ASK = [user("Count to a thousand.")]
BODIES = {
    "/v1/chat/completions": {"messages": ASK, "max_tokens": 500},
    "/v1/completions": {"prompt": "Count:", "max_tokens": 500},
    "/v1/responses": {"input": ASK, "max_output_tokens": 500},
    "/v1/messages": {"messages": ASK, "max_tokens": 500},
}


@pytest.fixture
def tenant(server):
    """Adds a tenant to the running server, or gives it a new key."""
    entries = {}

    def tenant(extra="", name=None):
        name, key = name or f"t{secrets.token_hex(3)}", secrets.token_hex(16)
        entries[name] = f'[tenant.{name}]\nkeys = ["{key}"]\n{extra}\n'
        server.keys.write_text("".join(entries.values()))
        http = httpx.Client(base_url=server.url, headers={"x-api-key": key}, timeout=120)
        return SimpleNamespace(name=name, key=key, get=http.get, post=http.post, stream=http.stream)

    return tenant


def chat(who, messages=ASK, **fields):
    return who.post("/v1/chat/completions", json={"messages": messages, "max_tokens": 2, **fields})


def today(who):
    report = who.get("/v1/usage").json()
    return (*report["data"], {})[0], (*report["budgets"], {})[0]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", BODIES)
def test_over_budget_is_a_429_before_any_work(server, tenant, path, stream):
    poor = tenant("daily_tokens = 300")
    reply = poor.post(path, json={"model": server.model, "stream": stream, **BODIES[path]})
    assert reply.status_code == 429
    assert "daily budget has 300 of 300" in reply.json()["error"]["message"]
    assert 0 < int(reply.headers["retry-after"]) <= 86_400
    assert today(poor)[0] == {}


@pytest.mark.parametrize("extra", ["", "monthly_tokens = 100000"])
def test_usage_equals_what_the_replies_reported(tenant, extra):
    who = tenant(extra)
    replies = [chat(who, [user(document(12))], n=n).json()["usage"] for n in (1, 2)]
    options = {"stream": True, "stream_options": {"include_usage": True}}
    events = chat(who, **options).text.split("\n\n")
    replies.append(json.loads(events[-3].removeprefix("data: "))["usage"])
    row, _ = today(who)
    assert (row["tenant"], row["requests"]) == (who.name, 3)
    assert row["input_tokens"] == sum(usage["prompt_tokens"] for usage in replies)
    assert row["output_tokens"] == sum(usage["completion_tokens"] for usage in replies)
    cached = sum(usage["prompt_tokens_details"]["cached_tokens"] for usage in replies)
    assert row["cached_tokens"] == cached > 0


def test_concurrent_requests_cannot_overspend_together(tenant):
    who = tenant("daily_tokens = 200")
    with ThreadPoolExecutor(12) as threads:
        work = [threads.submit(chat, who, max_tokens=10, ignore_eos=True) for _ in range(12)]
    replies = [each.result() for each in work]
    assert {reply.status_code for reply in replies} == {200, 429}
    used = sum(r.json()["usage"]["total_tokens"] for r in replies if r.status_code == 200)
    assert 140 < used == today(who)[1]["spent"] <= 200


def test_an_answer_with_no_limit_ends_where_the_budget_does(tenant):
    who = tenant("daily_tokens = 50")
    reply = chat(who, max_tokens=None, ignore_eos=True).json()
    assert (reply["usage"]["total_tokens"], reply["choices"][0]["finish_reason"]) == (50, "length")


def test_an_aborted_stream_is_settled(tenant):
    who = tenant("daily_tokens = 5000")
    body = {"messages": ASK, "max_tokens": 1500, "ignore_eos": True, "stream": True}
    with who.stream("POST", "/v1/chat/completions", json=body) as reply:
        lines = reply.iter_lines()
        for _ in range(10):
            next(lines)
        assert today(who)[1]["held"] > 1500
    deadline = time.monotonic() + 20
    while today(who)[1]["held"] and time.monotonic() < deadline:
        time.sleep(0.1)
    row, budget = today(who)
    assert budget["held"] == 0 and 4 <= row["output_tokens"] < 500 and row["input_tokens"] > 20


def test_a_new_key_keeps_the_tenants_responses_and_cache_from_all_others(server, tenant):
    old, other = tenant(), tenant()
    body = {"model": server.model, "input": document(14), "max_output_tokens": 1, "store": True}
    stored = f"/v1/responses/{old.post('/v1/responses', json=body).json()['id']}"
    new = tenant(name=old.name)
    assert [who.get(stored).status_code for who in (old, new, other)] == [401, 200, 404]
    usages = (who.post("/v1/responses", json=body).json()["usage"] for who in (new, other))
    mine, theirs = (usage["input_tokens_details"]["cached_tokens"] for usage in usages)
    assert mine > 64 and theirs == 0


def test_operator_routes_need_an_operators_key(http, tenant):
    plain, operator = tenant(), tenant("operator = true")
    assert [who.get("/metrics").status_code for who in (plain, operator, http)] == [403, 200, 200]
    for path in ("/v1/load_lora_adapter", "/scale_elastic_ep", "/inference/v1/generate"):
        assert plain.post(path, json={}).status_code == 403
    assert plain.post("/tokenize", json={"prompt": "a"}).status_code == 200
    assert plain.get("/v1/usage", params={"tenant": operator.name}).status_code == 403


def test_the_command_shows_a_tenant_its_own_and_an_operator_all(server, tenant, capsys):
    one, two = tenant("daily_tokens = 9000"), tenant()
    assert chat(one).is_success and chat(two).is_success
    for key, shown in ((one.key, [True, False]), (server.key, [True, True])):
        assert main(["usage", "--url", server.url, "--api-key", key]) == 0
        printed = capsys.readouterr().out
        assert [who.name in printed for who in (one, two)] == shown and "9,000" in printed
