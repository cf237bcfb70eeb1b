import json

import httpx

from conversations import SYSTEM, assistant, exchange, user
from farspan.cli.main import main
from farspan.tokens.offline import OfflineCounter
from farspan_bench.replay import fidelity
from farspan_bench.replay.remote import Remote
from farspan_bench.replay.transcripts import Transcript, seeded
from farspan_bench.replay.turns import Play
from farspan_bench.replay.upstream import Upstream
from farspan_bench.server import free_port

MODEL = "ibm-granite/granite-4.0-350m"


def test_counting_needs_no_engine_and_writes_both_files(tmp_path, capsys):
    flags = "--count", "--window", "4096", "--tokens", "12000", "--out", str(tmp_path)
    assert main(["bench", "replay", *flags]) == 0
    floor, ours, sliding = json.loads((tmp_path / "results.json").read_text())["results"]
    assert floor["turns"][-1]["prompt_tokens"] > 8000 > ours["turns"][-1]["prompt_tokens"]
    assert floor["waited"] <= ours["waited"] < sliding["waited"]
    assert ours["rules"] == {"part": 6, "whole": 6} != sliding["rules"]
    assert "data:image/png" in (tmp_path / "report.html").read_text()
    assert "sliding window" in capsys.readouterr().out


def test_the_quick_preset_warms_up_and_counts_refused_turns(bench, scripted):
    scripted.window = 1000
    ran = bench("replay", "--url", scripted.url, "--quick", "--pause", "0", "--tokenizer", MODEL)
    errors = [turn["error"] for turn in ran["results"][1]["turns"]]
    assert len(errors) == len(scripted.requests) - 1 == 12 and errors[0] is None
    assert ran["failed"] == sum(map(bool, errors)) > 0
    assert f"{ran['failed']} failed" in ran["page"]


def test_a_server_with_no_tool_parser_is_told_to_call_none(bench, scripted):
    scripted.fault = lambda body, size: "refuse" * (body.get("tool_choice") != "none")
    flags = "--turns", "2", "--pause", "0", "--tokenizer", MODEL
    assert bench("replay", "--url", scripted.url, *flags)["failed"] == 0
    assert scripted.requests[-1]["tools"]


def test_both_protocols_count_the_same_on_the_counting_engine():
    port = free_port()
    upstream, sizes = Upstream(OfflineCounter(MODEL)), []
    with upstream.listening(port), httpx.Client(base_url=f"http://127.0.0.1:{port}") as client:
        for style in ("chat", "responses"):
            upstream.reset()
            turns = [
                p.turn for p in Remote(style, client, "m", None, upstream).play(seeded(0, 900))
            ]
            assert all(turn.waited < turn.prompt_tokens for turn in turns[1:])
            sizes.append([turn.prompt_tokens for turn in turns])
    assert sizes[0] == sizes[1] == sorted(set(sizes[0]))


def test_only_a_name_that_the_history_had_counts_as_lost():
    reply = assistant("I will edit src/old.py, kept_name and new_name.")
    messages = [SYSTEM, user("Go."), *exchange("src/old.py"), user("kept_name?"), reply]
    play = Play("", "")
    fidelity.judge(play, Transcript("", messages), 5, [SYSTEM, messages[4]])
    assert (play.lost.part, play.lost.whole) == (1, 2)
