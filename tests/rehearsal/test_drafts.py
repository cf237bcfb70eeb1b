"""An EAGLE head that drafts three tokens a step, on an H100."""

import json

import pytest

from rehearsal import models
from rehearsal.engines import tokens


@pytest.fixture(scope="module")
def engine(serve, dense, tmp_path_factory):
    head = models.draft(tmp_path_factory.mktemp("draft"), dense)
    drafts = json.dumps({"method": "eagle", "model": str(head), "num_speculative_tokens": 3})
    flags = "--speculative-config", drafts, "--max-model-len", "1024"
    with serve("H100", dense, *flags) as engine:
        yield engine


def test_the_proof_passes_with_drafts(engine):
    assert 'farspan_attention_path{path="exact",proof="passed"} 1' in engine.metrics()


def test_the_fused_draft_graph_stays_on(engine):
    assert engine.ask_workers("has_fused_draft_graph") == ["True"]


def test_drafts_on_a_shared_prefix_are_accepted_and_rejected_rightly(engine):
    names = [f"vllm:spec_decode_num_{kind}_tokens_total" for kind in ("accepted", "draft")]
    before = [engine.series(name) for name in names]
    with engine.counting() as work:
        answers = engine.branch(tokens(600, "drafts"), [16, 24, 32])
    assert engine.wrong_tokens(answers) == 0
    assert work[0]["shared"] and work[0]["replayed attend_items"]
    accepted, drafted = (engine.series(n) - old for n, old in zip(names, before, strict=True))
    assert 0.4 < accepted / drafted < 1
