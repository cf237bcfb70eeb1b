"""Two L40S in tensor parallel, with sparse prefill at a threshold that keeps every block."""

import pytest

from farspan_kernels.sparse_prefill.chunks import DENSE_TOKENS, MAX_DENSITY, MIN_QUERIES
from rehearsal.engines import tokens


@pytest.fixture(scope="module")
def engine(serve, dense):
    flags = "--tensor-parallel-size", "2", "--kernels", "sparse", "--sparse-threshold", "0"
    with serve("L40S", dense, *flags, REHEARSAL_WINS_FROM="4") as engine:
        yield engine


def test_both_paths_pass_the_proof(engine):
    assert 'farspan_attention_path{path="sparse",proof="passed"} 1' in engine.metrics()


def test_each_worker_shares_a_prefix_on_its_own_heads(engine):
    with engine.counting() as work:
        answers = engine.branch(tokens(600, "parallel"), [12, 12, 14, 16])
    assert engine.wrong_tokens(answers) == 0
    assert len(work) == 2
    for worker in work:
        assert (
            worker["shared"] and worker["replayed attend_items"] and worker["replayed all_reduce"]
        )


def test_a_group_too_small_to_have_won_the_timing_is_left_to_stock(engine):
    with engine.counting() as work:
        answers = engine.branch(tokens(600, "parallel"), [12, 12])
    assert engine.wrong_tokens(answers) == 0
    for worker in work:
        assert worker["replayed attend_items"] and not worker["shared"]


@pytest.mark.parametrize("max_density", [MAX_DENSITY, 1])
def test_a_long_chunk_with_every_block_kept_gives_stocks_tokens(engine, max_density):
    """The backend leaves so dense a chunk to FlashAttention, unless the limit is lifted."""
    prefix = tokens(DENSE_TOKENS, "long")
    engine.complete(prefix, 1)
    limit = engine.setting("farspan.engine.worker.paths.MAX_DENSITY", max_density)
    with limit, engine.counting() as work:
        answer = engine.complete(prefix + tokens(MIN_QUERIES + 9, max_density), 16)
    assert engine.wrong_tokens([answer]) == 0
    for worker in work:
        assert worker["select_blocks"] and bool(worker["attend_blocks"]) == (max_density == 1)
