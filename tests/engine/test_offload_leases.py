"""vLLM's real offload tier, as its scheduler sees it. Only the copies are pretended."""

import time

import pytest

from engine.bare_scheduler import BLOCK, Engine, fresh
from farspan.engine.core.retention.scheduler import list_prefixes, release_prefixes
from farspan.engine.hints import Hint

POOL, TIER = 100, 400


@pytest.fixture
def engine():
    return Engine(blocks=POOL, tier_blocks=TIER)


def keep(engine, prompt, seconds=300):
    engine.serve([*prompt, 1], retain=[Hint("a", len(prompt), seconds)])
    return prompt


def flood(engine):
    """Each request takes the whole pool."""
    for _ in range(3 * TIER // POOL):
        engine.serve(fresh(POOL * BLOCK - 1))


def prefilled(engine, prompt):
    return sum(engine.computed(engine.serve([*prompt, 1])))


def test_a_prefix_that_left_the_pool_comes_back_from_the_tier(engine):
    kept, plain = keep(engine, fresh(80 * BLOCK)), fresh(80 * BLOCK)
    kept = keep(engine, kept + fresh(5 * BLOCK))
    engine.serve([*plain, 1])
    flood(engine)
    (row,) = list_prefixes(engine, "a")["data"]
    assert (row["tokens"], row["offloaded_tokens"]) == (0, len(kept) + 1)
    assert (prefilled(engine, kept), prefilled(engine, plain)) == (1, len(plain) + 1)


def test_release_and_the_cap_reach_the_tier(engine):
    first, second, third = (keep(engine, fresh(80 * BLOCK), 300 + n) for n in range(3))
    _, row = list_prefixes(engine, "a")["data"]  # three are more than half of the tier
    release_prefixes(engine, "a", row["id"])
    flood(engine)
    assert [prefilled(engine, x) > 1 for x in (second, first, third)] == [False, True, True]


def test_a_lease_in_the_tier_may_last_a_day(engine):
    kept = keep(engine, fresh(80 * BLOCK), 24 * 3600)
    tier = engine.scheduler.connector.connector_scheduler.manager
    tier._retention.sweep_expired(time.monotonic() + 23 * 3600)
    flood(engine)
    assert prefilled(engine, kept) == 1


def test_a_prompt_that_is_all_in_the_tier_passes_a_long_prefill():
    engine = Engine(blocks=1000, tier_blocks=4000)
    kept = keep(engine, fresh(480 * BLOCK))
    engine.serve(fresh(1000 * BLOCK - 1))
    long = engine.add(fresh(480 * BLOCK))
    engine.step()
    start, question = len(engine.steps), engine.add(kept + fresh(5))
    engine.finish()
    assert engine.first_token[question] <= start + 3 < engine.first_token[long]


def test_a_tier_that_is_not_ready_is_not_said_to_hold_a_prefix(engine):
    engine.scheduler.connector.connector_scheduler._offloading_enabled = False
    keep(engine, fresh(10 * BLOCK))
    (row,) = list_prefixes(engine, "a")["data"]
    assert (row["tokens"], row["offloaded_tokens"]) == (10 * BLOCK, 0)
