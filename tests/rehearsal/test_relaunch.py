"""A kernel that reads a wrong page, from the start."""

import pytest

from rehearsal.engines import tokens

NO_TIER = "--kv-offloading-size", "0"  # or the first relaunch would only drop the tier


@pytest.fixture(scope="module")
def engine(serve, dense):
    with serve(
        "H100", dense, *NO_TIER, "--max-model-len", "1024", REHEARSAL_FAULT="wrong page"
    ) as engine:
        yield engine


def test_the_proof_fails_and_the_server_starts_again_on_stock(engine):
    log = engine.server.log.read_text()
    assert log.count("Starting again on stock attention") == 1
    assert "failed its start-up proof: shared-prefix decode differs from stock attention" in log
    assert log.count("Application startup complete") == 1
    assert 'farspan_attention_path{path="stock",proof="failed"} 1' in engine.metrics()


def test_stock_gives_the_tokens_that_all_other_runs_are_held_to(engine):
    with engine.counting() as work:
        answers = engine.branch(tokens(600, "stock"), [24, 24, 24])
    assert engine.wrong_tokens(answers) == 0
    assert all(len(set(answer.tokens)) > 12 for answer in answers)  # the model is in no rut
    assert work[0]["replayed flash_attention"]
    assert not work[0]["attend_items"] and not work[0]["replayed attend_items"]
