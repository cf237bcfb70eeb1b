"""The start-up proof and sparse prefill, on real servers."""

import json
import random

import pytest

from farspan_bench.inputs.prose import english
from servers import client, series, small

WRONG = "--proof", "once", "--worker-extension-cls", "wrong_attention.Extension"


def answers(http) -> bool:
    body = {
        "prompt": "red fox, blue owl, " * 4 + "red fox, blue",
        "max_tokens": 1,
        "temperature": 0,
    }
    return http.post("/v1/completions", json=body).json()["choices"][0]["text"] == " owl"


def verdict(home):
    (file,) = (home / "proofs").iterdir()
    return json.loads(file.read_text())


@pytest.mark.parametrize(
    ("wrong", "words"),
    [("mismatch", "requests that share a prefix differ"), ("crash", "the engine crashed")],
)
def test_a_failed_proof_starts_once_more_on_stock_and_says_why(tmp_path, wrong, words):
    flags = *WRONG, "--max-model-len", "384"
    with small(tmp_path, *flags, WRONG_ATTENTION=wrong) as server, client(server) as http:
        log = server.log.read_text()
        assert log.count("Starting again on stock attention") == 1
        assert f"failed its start-up proof: {words}" in log
        assert log.count("Application startup complete") == 1  # the first never listened
        assert 'farspan_attention_path{path="stock",proof="failed"} 1' in http.get("/metrics").text
        assert verdict(tmp_path)["fault"].startswith(words)
        assert answers(http)


def test_sparse_prefill_passes_its_proof_and_drops_blocks_of_long_prompts_only(tmp_path):
    flags = "--kernels", "sparse", "--sparse-threshold", "0.5", "--proof", "once"
    flags += "--max-model-len", "6144"
    with small(tmp_path, *flags) as server, client(server) as http:
        assert verdict(tmp_path) == {"path": "sparse", "fault": None}
        assert "APPROXIMATELY" in server.log.read_text()
        assert 'farspan_attention_path{path="sparse",proof="passed"} 1' in http.get("/metrics").text
        assert answers(http)
        assert series(http, "farspan_sparse_blocks_total") == 0

        code = str(random.Random(0).randrange(1000, 9999))
        text = english()
        prompt = f"{text[:8000]} The door code is {code}. {text[8000:26000]} The door code is"
        body = {"prompt": prompt, "max_tokens": 6, "temperature": 0}
        reply = http.post("/v1/completions", json=body)
        assert code in reply.json()["choices"][0]["text"]
        assert reply.headers["x-farspan-attention"] == "sparse"
        assert series(http, 'farspan_sparse_blocks_total{state="dropped"}') > 0
