"""Checkpoints prepared by the real engine, recall, and the replay benchmark."""

import json
import re
import time

import pytest

from conversations import SYSTEM, assistant, chatter, user
from farspan.cli.main import main


def series(http, name):
    return float(re.search(rf"^farspan_{name} (\S+)", http.get("/metrics").text, re.MULTILINE)[1])


def settle(http):
    time.sleep(0.1)
    while series(http, "background_jobs"):
        time.sleep(0.2)


def chat(http, messages, **options):
    body = {"messages": messages, "max_tokens": 1, "farspan": options}
    reply = http.post("/v1/chat/completions", json=body).raise_for_status()
    usage, header = reply.json()["usage"], reply.headers.get("x-farspan-compacted", "")
    report = {name: int(value) for name, value in re.findall(r"([\w-]+)=(-?\d+)", header)}
    return usage["prompt_tokens"], usage["prompt_tokens_details"]["cached_tokens"], report


def test_a_compacting_turn_finds_its_summary_made_and_its_prompt_cached(http):
    settle(http)
    before = [series(http, f"summary_{name}_tokens_total") for name in ("prompt", "cached")]
    messages, report = [SYSTEM, user("Never use tabs."), *chatter(7, 41)], {}
    for seed in range(10):
        messages += chatter(1, seed)
        size, cached, report = chat(http, messages, threshold=1400, recall=0)
        if report:
            break
        live = size
        settle(http)
    assert report["compactions"] == 1
    assert size < live and size - cached < 200 < cached
    after = [series(http, f"summary_{name}_tokens_total") for name in ("prompt", "cached")]
    asked, reused = (new - old for new, old in zip(after, before, strict=True))
    assert reused > 800 and asked - reused < 300


@pytest.mark.tiny_model
def test_a_checkpoint_outlasts_options_that_do_not_change_the_history(http):
    def compactions(**fields):
        body = {"messages": messages, "max_tokens": 1, "tools": tools} | fields
        assert "x-farspan-compacted" in http.post("/v1/chat/completions", json=body).headers
        return series(http, "compactions_total")

    messages = [SYSTEM, user("Hi."), *chatter(25, 43)]
    tools = [{"type": "function", "function": {"name": "look", "parameters": {}}}]
    made = compactions()
    assert compactions(tool_choice="none", parallel_tool_calls=False) == made
    assert compactions(tools=[{"type": "function", "function": {"name": "peek"}}]) == made + 1


def test_a_note_reaches_the_model_only_when_it_is_asked_about(http):
    notes = ["The harbour office is called Petrel House."]
    assert chat(http, [user("Say hello.")], notes=notes)[2] == {}
    asked = [SYSTEM, user("Hi."), assistant(), user("What is the harbour office called?")]
    body = {"messages": asked, "max_tokens": 24, "temperature": 0, "farspan": {"notes": notes}}
    reply = http.post("/v1/chat/completions", json=body)
    assert "Petrel" in reply.json()["choices"][0]["message"]["content"]
    assert "recall=-" in reply.headers["x-farspan-compacted"]


def test_a_request_chooses_its_policy(http):
    messages = [SYSTEM, user("Never use tabs."), *chatter(25, 42)]
    assert chat(http, messages, compaction="window")[2]["left-to-recall"] == 0
    assert chat(http, messages)[2]["left-to-recall"] > 0
    body = {"messages": messages, "farspan": {"compaction": "clear"}}
    refusal = http.post("/v1/chat/completions", json=body).json()["error"]
    assert refusal["code"] == "context_length_exceeded"


@pytest.mark.parametrize("style", ["chat", "messages"])
def test_the_replay_benchmark_agrees_with_the_floor(server, http, tmp_path, monkeypatch, style):
    settle(http)
    monkeypatch.setenv("VLLM_API_KEY", server.key)
    (tmp_path / "a.json").write_text(json.dumps([SYSTEM, user("Hi."), *chatter(3), assistant()]))
    flags = ["--transcripts", str(tmp_path), "--style", style, "--out", str(tmp_path / "out")]
    assert main(["bench", "replay", "--url", server.url, *flags]) == 0
    floor, played = json.loads((tmp_path / "out/results.json").read_text())["results"]
    assert [turn["error"] for turn in played["turns"]] == [None] * 4
    assert floor["waited"] * 0.9 < played["waited"] < floor["waited"] * 1.3
