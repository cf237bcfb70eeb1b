import random
import time
from collections import Counter

import pytest
from prometheus_client.parser import text_string_to_metric_families

from conversations import exchange, prose

pytestmark = pytest.mark.tiny_model

CHAT = "/v1/chat/completions"


@pytest.fixture
def scrape(http):
    def scrape():
        families = text_string_to_metric_families(http.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return Counter({" ".join([s.name, *s.labels.values()]): s.value for s in samples})

    return scrape


def test_first_tokens_are_timed_by_length_and_cache(http, scrape):
    messages = [{"role": "user", "content": prose(random.Random("timed"), 30)}]
    before, start = scrape(), time.time()
    http.post(CHAT, json={"messages": messages, "max_tokens": 1})
    middle = time.time()
    http.post(CHAT, json={"messages": messages, "max_tokens": 40, "min_tokens": 40})
    end, grown = time.time(), scrape() - before
    name = "farspan_time_to_first_token_seconds"
    assert grown[f"{name}_count miss 0-1k"] == grown[f"{name}_count hit 0-1k"] == 1
    assert 0 < grown[f"{name}_sum miss 0-1k"] < middle - start
    assert 0 < grown[f"{name}_sum hit 0-1k"] < end - middle
    assert 0 < scrape()["farspan_prefix_cache_hit_rate"] < 1


def test_kv_blocks_are_active_then_idle(http, scrape):
    def blocks():
        now = scrape()
        states = "active", "idle", "free", "retained"
        return [now[f"farspan_kv_cache_blocks {state}"] for state in states]

    messages = [{"role": "user", "content": prose(random.Random("blocks"), 30)}]
    request = {"messages": messages, "max_tokens": 60, "min_tokens": 60, "stream": True}
    with http.stream("POST", CHAT, json=request) as stream:
        lines = stream.iter_lines()
        next(lines)
        during = blocks()
        list(lines)
    after = blocks()
    assert during[0] > 0 == after[0]
    assert after[1] > during[1]
    assert sum(during) == sum(after)


def test_a_compaction_is_counted_once_with_its_tokens(http, scrape):
    rng = random.Random("counted")
    messages = [{"role": "user", "content": "Read the files."}]
    messages += [message for _ in range(6) for message in exchange(prose(rng, 40))]
    before = scrape()
    for _ in range(2):
        reply = http.post(CHAT, json={"messages": messages, "max_tokens": 1})
    grown = scrape() - before
    assert grown["farspan_compacted_requests_total"] == 2
    assert grown["farspan_compactions_total"] == grown["farspan_compaction_seconds_count"] == 1
    folded = grown["farspan_compaction_removed_tokens_total fold"]
    assert folded > 0
    assert f"fold={folded:.0f}," in reply.headers["x-farspan-compacted"]
    assert 0.5 < grown["farspan_prompt_tool_output_ratio_sum"] / 2 < 1
    assert any(name.startswith("vllm:") for name in grown)


def test_a_wrong_key_is_counted(http, scrape):
    before = scrape()
    assert http.post(CHAT, json={}, headers={"authorization": "Bearer wrong"}).status_code == 401
    assert (scrape() - before)[f"http_requests_total {CHAT} POST 4xx"] == 1
