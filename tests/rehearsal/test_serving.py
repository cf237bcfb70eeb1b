"""One H100, with the proof, the timing and the default offload tier."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

from conversations import conversation, requests_of
from rehearsal.engines import GREEDY, Answer, tokens
from servers import CHAT, soon

WINDOW = 4096
REAL = Path(__file__).parents[3] / "shared/data/transcripts/openhands-moto-6387_0.json"


@pytest.fixture(scope="module")
def engine(serve, dense):
    with serve("H100", dense, "--max-model-len", str(WINDOW), REHEARSAL_WHOLE_PROOF="1") as engine:
        yield engine


def test_the_start_up_proof_passes(engine):
    assert 'farspan_attention_path{path="exact",proof="passed"} 1' in engine.metrics()
    assert "Using FlashAttention version 3" in engine.server.log.read_text()


def test_the_timing_picks_the_fastest_launch(engine):
    assert re.search(r'farspan_attention_timing{launch="128,\S*outcome="won"', engine.metrics())


def seeded():
    return conversation(0, media=False)[0]


def real():
    if not REAL.exists():
        pytest.skip("real transcripts are not part of the repository")
    return requests_of(json.loads(REAL.read_bytes())["messages"])[-1]


@pytest.mark.parametrize("transcript", [seeded, real])
def test_a_transcript_larger_than_the_window_is_answered(engine, transcript):
    messages = transcript()
    whole = engine.post("/tokenize", prompt=" ".join(str(m["content"]) for m in messages))
    assert whole.json()["count"] > 2 * WINDOW

    def chat(length):
        reply = engine.post(CHAT, messages=messages, max_tokens=length, **GREEDY)
        assert "x-farspan-compacted" in reply.headers
        return Answer.of(reply.json())

    chat(1)
    with engine.counting() as work, ThreadPoolExecutor() as pool:
        answers = list(pool.map(chat, [16, 16]))
    assert engine.wrong_tokens(answers) == 0
    assert work[0]["shared"] and work[0]["replayed attend_items"]


def test_graphs_follow_the_batch_as_requests_end_and_join(engine):
    """Four run at once. Two prefixes are shared, and one request shares nothing."""
    first, second = tokens(600, "first"), tokens(700, "second")
    engine.complete_together([first, second], [1, 1])
    prefixes = first, first, second, second, [], first, second
    prompts = [prefix + tokens(9 + n, n) for n, prefix in enumerate(prefixes)]
    with engine.counting() as work:
        answers = engine.complete_together(prompts, [8, 32, 12, 20, 10, 14, 24])
    assert engine.wrong_tokens(answers) == 0
    assert work[0]["shared"] and work[0]["replayed attend_items"]
    assert sum(name.startswith("graph ") for name in work[0]) > 1  # of several sizes


def test_decodes_share_a_prefix_outside_a_graph_beside_a_long_prefill(engine):
    """The backend does so only for far more tokens than fit here, unless the limit is lifted."""
    limit = engine.setting("farspan.engine.worker.cuda.attention.MIN_EAGER_TOKENS", 1)
    generated = partial(engine.series, "vllm:generation_tokens_total")
    with limit, engine.counting() as work, ThreadPoolExecutor() as pool:
        before = generated()
        pair = pool.submit(engine.branch, tokens(600, "beside"), [20, 20])
        soon(lambda: generated() > before + 4)
        answers = [engine.complete(tokens(4000, "long"), 4), *pair.result()]
    assert engine.wrong_tokens(answers) == 0
    assert work[0]["attend_items"]


def test_a_prefix_comes_back_from_the_offload_tier_and_is_shared(engine):
    prefix = tokens(640, "offloaded")
    engine.complete(prefix, 1)
    for number in range(4):  # more than the pool holds
        engine.complete(tokens(3500, number), 1)

    loaded = engine.series("vllm:external_prefix_cache_hits_total")
    with engine.counting() as work:
        answers = engine.branch(prefix, [12, 12])
    assert engine.series("vllm:external_prefix_cache_hits_total") - loaded >= 600
    assert engine.wrong_tokens(answers) == 0
    assert work[0]["copy_blocks"] and work[0]["shared"] and work[0]["replayed attend_items"]


@pytest.mark.parametrize("fault", [None, "stale tensor", "wrong page"])
def test_a_planted_fault_changes_the_tokens(engine, fault):
    with engine.captured_with(fault) as error:
        assert error is None
        wrong = engine.wrong_tokens(engine.branch(tokens(600, "planted"), [12, 12]))
    assert (wrong > 0) == (fault is not None)


def test_a_planted_host_sync_stops_the_capture(engine):
    with engine.captured_with("host sync") as error:
        assert "not permitted when stream is capturing" in error
