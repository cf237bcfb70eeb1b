import random
import time

import openai
import pytest

from conversations import prose

pytestmark = pytest.mark.tiny_model

PREFIXES = "/v1/retained_prefixes"
BLOCK = 32


@pytest.fixture
def document(request, http):
    http.delete(PREFIXES)
    yield prose(random.Random(request.node.name), 14)
    http.delete(PREFIXES)


def retained(http):
    """Each prefix's tokens, and its minutes left."""
    rows = http.get(PREFIXES).json()["data"]
    return [(row["tokens"], round((row["expires_at"] - time.time()) / 60)) for row in rows]


def test_messages_retains_to_its_breakpoint_and_reports_writes_then_reads(
    server, claude, http, document
):
    system = [
        {"type": "text", "text": document, "cache_control": {"type": "ephemeral", "ttl": "1h"}}
    ]
    request = {"model": server.model, "system": system}
    question = [{"role": "user", "content": prose(random.Random("tail"), 10)}]
    warm = claude.messages.create(**request, messages=question, max_tokens=0)
    assert (warm.stop_reason, warm.usage.output_tokens) == ("max_tokens", 0)
    assert warm.content == []

    size = http.post("/tokenize", json={"prompt": document}).json()["count"]
    ((tokens, minutes),) = retained(http)
    assert size - BLOCK < tokens < size + BLOCK < warm.usage.cache_creation_input_tokens
    assert minutes == 60
    question = [{"role": "user", "content": "And?"}]
    with claude.messages.stream(**request, messages=question, max_tokens=2) as stream:
        assert stream.get_final_message().usage.cache_read_input_tokens == tokens
    assert len(retained(http)) == 1
    with claude.messages.stream(**request, messages=question, max_tokens=0) as stream:
        assert stream.get_final_message().content == []


@pytest.mark.parametrize("stream", [False, True])
def test_responses_prewarms_for_twelve_hours(server, client, http, document, stream):
    options = {"ttl": "12h", "prewarm": True}
    warm = client.responses.create(
        model=server.model, input=document, prompt_cache_options=options, stream=stream
    )
    warm = list(warm)[-1].response if stream else warm
    assert (warm.status, warm.output, warm.usage.output_tokens) == ("completed", [], 0)
    assert warm.prompt_cache_options.ttl == "12h"
    ((tokens, minutes),) = retained(http)
    usage = warm.usage.input_tokens_details
    assert (usage.cached_tokens + usage.cache_write_tokens, minutes) == (tokens, 720)
    again = client.responses.create(model=server.model, input=document, max_output_tokens=1)
    assert again.usage.input_tokens_details.cached_tokens >= tokens - BLOCK > 0


def test_chat_retains_for_its_tenant_alone(server, client, http, document):
    reply = client.chat.completions.create(
        model=server.model,
        messages=[{"role": "user", "content": document}],
        max_tokens=1,
        n=2,
        prompt_cache_retention="24h",
        prompt_cache_key="handbook",
    )
    listed = http.get(PREFIXES).json()
    (row,) = listed["data"]
    usage = reply.usage.prompt_tokens_details
    assert usage.cached_tokens + usage.cache_write_tokens == row["tokens"] > 0
    assert row["prompt_cache_key"] == "handbook"
    assert 0 < listed["pool_share"] < listed["pool_share_limit"] == 0.5
    assert f"farspan_retained_kv_blocks {row['tokens'] / BLOCK}" in http.get("/metrics").text

    other, one = {"authorization": f"Bearer {server.other_key}"}, f"{PREFIXES}/{row['id']}"
    assert http.get(PREFIXES, headers=other).json()["data"] == []
    assert http.delete(PREFIXES, headers=other).json()["data"] == []
    assert http.delete(one, headers=other).status_code == 404
    assert http.get(PREFIXES, headers={"authorization": ""}).status_code == 401
    assert http.delete(one).json()["deleted"]
    assert retained(http) == []


def test_a_request_that_asks_for_nothing_or_for_nonsense_retains_nothing(
    server, client, http, document
):
    client.completions.create(model=server.model, prompt=document, max_tokens=1)
    with pytest.raises(openai.BadRequestError, match="ttl is '3d': use '30m' or '12h'"):
        client.responses.create(model=server.model, input="?", prompt_cache_options={"ttl": "3d"})
    assert retained(http) == []
