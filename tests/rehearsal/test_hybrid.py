"""Mamba-2 beside attention, on an A100."""

import pytest

from rehearsal import models
from rehearsal.engines import tokens

PREFIX = tokens(700, "hybrid")


@pytest.fixture(scope="module")
def engine(serve, tmp_path_factory):
    model = models.hybrid(tmp_path_factory.mktemp("hybrid"))
    with serve("A100", model, "--max-model-len", "1024") as engine:
        yield engine


def test_the_proof_passes_on_a_hybrid(engine):
    assert 'farspan_attention_path{path="exact",proof="passed"} 1' in engine.metrics()
    assert "Using FlashAttention version 2" in engine.server.log.read_text()


def test_the_attention_layer_shares_a_prefix(engine):
    with engine.counting() as work:
        answers = engine.branch(PREFIX, [12, 14, 16])
    assert engine.wrong_tokens(answers) == 0
    assert work[0]["shared"] and work[0]["replayed attend_items"]


def test_a_wrong_page_changes_the_tokens_of_a_hybrid_too(engine):
    with engine.captured_with("wrong page"):
        assert engine.wrong_tokens(engine.branch(PREFIX, [10, 10])) > 0
