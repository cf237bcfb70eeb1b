import json
import signal
from itertools import takewhile
from operator import eq

import psutil
import pytest

from farspan.errors import FarspanError
from farspan_bench.load import generator, traces, workloads

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MOONCAKE = [
    {"timestamp": 0, "input_length": 1500, "output_length": 40, "hash_ids": [0, 1, 2]},
    {"timestamp": 500, "input_length": 1100, "output_length": 0, "hash_ids": [0, 1, 3]},
    {"timestamp": 90_000, "input_length": 600, "output_length": 8, "hash_ids": [0, 4]},
]


def session(*blocks):
    requests = [
        {"t": t, "type": "n", "in": 64 * n + 10, "out": 9, "hash_ids": list(range(n))}
        for t, n in enumerate(blocks)
    ]
    return {"block_size": 64, "hash_id_scope": "local", "requests": requests}


@pytest.fixture
def trace(tmp_path):
    def trace(*entries):
        (path := tmp_path / "trace.jsonl").write_text(
            "".join(f"{json.dumps(e)}\n" for e in entries)
        )
        return path

    return trace


def shared(first, second):
    return len(list(takewhile(bool, map(eq, first, second))))


def test_made_workloads_fit_and_share_what_they_should():
    questions = workloads.shared_prefix(0, 8, 4096, 100, 4).requests
    assert shared(questions[0].blocks, questions[7].blocks) == len(questions[0].blocks) - 8
    mixed = workloads.mixed(0, 16, 4096, 100, 4).requests
    assert len({request.blocks[0] for request in mixed}) == 16
    assert [r.kind for r in mixed if r.input_tokens > 1900] == ["long", "long"]
    assert max(r.input_tokens + r.output_tokens for r in [*mixed, *questions]) <= 4096
    assert mixed == workloads.mixed(0, 16, 4096, 100, 4).requests


def test_a_mooncake_trace_shrinks_and_keeps_its_sharing(trace):
    made = traces.workload(traces.read(trace(*MOONCAKE)), 10, 400, speed=2)
    first, second, third = made.requests
    assert (made.block_tokens, first.input_tokens, second.output_tokens) == (128, 375, 1)
    assert (shared(first.blocks, second.blocks), shared(first.blocks, third.blocks)) == (2, 1)
    assert [request.seconds for request in made.requests] == [0, 0.25, 2.75]


@pytest.mark.parametrize("length", [100_000, 2000, 150])
def test_weka_sessions_share_only_with_themselves(trace, length):
    busy = session(800, 1000)
    busy["requests"].append({"type": "subagent"})
    made = traces.workload(traces.read(trace(busy, session(800))), 10, length, speed=1)
    first, other, second = made.requests
    assert shared(first.blocks, second.blocks) >= len(first.blocks) - 1 > 50
    assert shared(first.blocks, other.blocks) == 0 and "left out: 1" in made.note
    for request in made.requests:
        assert len(request.blocks) * made.block_tokens >= request.input_tokens
        assert request.input_tokens + request.output_tokens <= length


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ([], "holds no request"),
        ([MOONCAKE[0], {"timestamp": 1}], "line 2 .* lacks 'input_length'"),
        ([MOONCAKE[0] | {"input_length": -1}], "positive lengths"),
        ([7], "line 1"),
        ([MOONCAKE[0], session(3)], "mixes blocks of 64 and 512"),
    ],
)
def test_a_bad_trace_names_its_fault(trace, entries, cause):
    with pytest.raises(FarspanError, match=cause):
        traces.read(trace(*entries))


def test_vllms_generator_plays_a_trace(bench, scripted, trace, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "a-key-for-another-server")
    scripted.fault = lambda body, size: "refuse" * (size == 600)
    flags = "--workloads", "trace", "--trace", trace(*MOONCAKE), "--speed", "10"
    ran = bench("load", "--url", scripted.url, "--tokenizer", MODEL, *flags)
    (outcome,) = ran["results"]
    assert [sent["error"] for sent in outcome["requests"]] == [None, None, "Bad Request"]
    assert ran["failed"] == 1 and "1 failed" in ran["page"] and outcome["seconds"] > 0.5
    first, second, _ = sorted((body["prompt"] for body in scripted.requests[-3:]), key=len)[::-1]
    assert (len(first), shared(first, second), scripted.keys) == (1500, 1024, {None})


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Puts a script in the generator's place."""

    def stand_in(script):
        (tmp_path / "stand_in.py").write_text(script)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
        monkeypatch.setattr(generator, "VLLM", "stand_in")

    return stand_in


def test_a_generator_that_fails_is_quoted(bench, scripted, stand_in, capsys):
    stand_in("raise OSError('no such tokenizer')")
    ran = bench("load", "--url", scripted.url, status=1)
    assert capsys.readouterr().err.endswith("failed: OSError: no such tokenizer\n")
    assert "no such tokenizer" in ran["stopped"]


def test_an_interrupt_stops_the_generator(bench, scripted, stand_in, tmp_path):
    own = f"open({str(tmp_path / 'pid')!r}, 'w')"
    stand_in(
        f"import os, time\nwith {own} as file: file.write(str(os.getpid()))\n"
        f"os.kill(os.getppid(), {signal.SIGTERM:d})\ntime.sleep(60)"
    )
    assert bench("load", "--url", scripted.url, status=130)["stopped"] == "interrupted"
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))
