"""Mamba-2 beside attention, on an A100."""

from rehearsal import models
from rehearsal.engines import tokens


def test_the_attention_layer_of_a_hybrid_shares_a_prefix(serve, tmp_path):
    with serve("A100", models.hybrid(tmp_path), "--max-model-len", "1024") as engine:
        assert 'farspan_attention_path{path="exact",proof="passed"} 1' in engine.metrics()
        assert "Using FlashAttention version 2" in engine.server.log.read_text()
        with engine.counting() as work:
            answers = engine.branch(tokens(700, "hybrid"), [12, 16, 20])
        assert engine.wrong_tokens(answers) == 0
        assert work[0]["shared"] and work[0]["replayed attend_items"]
