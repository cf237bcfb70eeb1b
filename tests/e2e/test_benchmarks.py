import json

import pytest

from farspan.cli.main import main


@pytest.fixture
def bench(server, tmp_path, monkeypatch):
    def bench(*words):
        assert main(["bench", *words, "--url", server.url, "--out", str(tmp_path)]) == 0
        text = (tmp_path / "results.json").read_text()
        assert server.key not in text and json.loads(text)["failed"] == 0
        return json.loads(text)["results"]

    monkeypatch.setenv("FARSPAN_API_KEY", server.key)
    return bench


def test_needle_is_answered_within_the_window_and_past_it(bench):
    flags = "--tasks", "single", "--depths", "100", "--trials", "1", "--max-tokens", "16"
    within, past = bench("needle", *flags, "--lengths", "256", "2500")
    assert within["correct"] and 200 < within["reply"]["prompt_tokens"] <= 240
    assert past["reply"]["compacted"] and not within["reply"]["compacted"]


def test_ttft_calibrates_the_servers_own_plan(bench, server, tmp_path, capsys):
    _, longer = bench("ttft", "--lengths", "160", "400", "--trials", "1", "--max-tokens", "4")
    cold, warm = longer["cold"], longer["warm"]
    assert cold["answer_tokens"] == 4 and cold["cached_tokens"] < 64 < warm["cached_tokens"]
    capsys.readouterr()
    flags = "--calibration", str(tmp_path), "--context", str(cold["prompt_tokens"]), "--json"
    assert main(["plan", "--url", server.url, *flags]) == 0
    planned = json.loads(capsys.readouterr().out)["ttft_seconds"]
    assert 1 / 5 < planned / cold["first_token_seconds"] < 5


def test_load_drives_vllms_generator_with_the_key(bench):
    flags = "--concurrency", "2", "--requests", "4", "--length", "132", "--max-tokens", "4"
    (outcome,) = bench("load", "--workloads", "shared-prefix", *flags)
    sizes = [(sent["input_tokens"], sent["output_tokens"]) for sent in outcome["requests"]]
    assert sizes == [(128, 4)] * 4
