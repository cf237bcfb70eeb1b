import random
import time
from types import SimpleNamespace

import pytest

from engine.bare_scheduler import BLOCK, Engine, fresh
from farspan.engine.core.kv_pool import count_blocks
from farspan.engine.core.retention import leases
from farspan.engine.core.retention.scheduler import list_prefixes, release_prefixes
from farspan.engine.hints import Hint

POOL = 200


@pytest.fixture
def engine():
    return Engine(blocks=POOL)


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=time.time())
    monkeypatch.setattr(leases, "time", SimpleNamespace(time=lambda: clock.now))
    return clock


def keep(engine, prompt, seconds=300, tenant="a", tail=3):
    engine.serve(prompt + fresh(tail), retain=[Hint(tenant, len(prompt), seconds)], salt=tenant)
    return prompt


def flood(engine):
    for _ in range(3 * POOL // 20):
        engine.serve(fresh(20 * BLOCK))


def blocks(engine, tenant="a"):
    return [row["tokens"] // BLOCK for row in list_prefixes(engine, tenant)["data"]]


@pytest.mark.parametrize(
    "kind",
    [
        {},
        {"async_scheduling": True},
        {"layers": ("full", "sliding")},
        {"layers": ("full", "mamba")},
    ],
    ids=str,
)
def test_a_retained_prefix_outlasts_three_pools_of_other_traffic(kind):
    engine, plain = Engine(blocks=POOL, **kind), fresh(40 * BLOCK)
    kept = keep(engine, fresh(40 * BLOCK))
    engine.serve([*plain, 1])
    assert engine.cached(plain) == len(plain)
    flood(engine)
    assert (engine.cached(kept, "a"), engine.cached(plain)) == (len(kept), 0)
    assert engine.scheduler.kv_cache_manager.usage == 0


def test_only_the_prefix_up_to_the_breakpoint_is_retained(engine):
    document = fresh(30 * BLOCK)
    for _ in range(3):
        keep(engine, document, tail=10 * BLOCK)
    assert blocks(engine) == [30]


def test_a_growing_conversation_stays_one_lease(engine):
    start = keep(engine, fresh(10 * BLOCK))
    (before,) = list_prefixes(engine, "a")["data"]
    keep(engine, start + fresh(10 * BLOCK))
    (after,) = list_prefixes(engine, "a")["data"]
    assert (after["id"], after["tokens"]) == (before["id"], 20 * BLOCK)


def test_each_breakpoint_has_its_own_time_and_use_renews_it(engine, clock):
    system = fresh(10 * BLOCK)
    whole = system + fresh(10 * BLOCK)
    hints = [Hint("a", len(system), 3600), Hint("a", len(whole), 300)]
    engine.serve([*whole, 1], retain=hints, salt="a")
    clock.now += 200
    keep(engine, whole)
    keep(engine, system)  # five minutes, which must not cut the hour short
    clock.now += 200
    assert sorted(blocks(engine)) == [10, 20]
    clock.now += 200
    flood(engine)
    assert engine.cached(whole, "a") == len(system)
    clock.now += 3001
    flood(engine)
    assert engine.cached(whole, "a") == 0


def test_retention_gives_way_from_its_end_without_delaying_anyone(engine):
    kept = keep(engine, fresh(90 * BLOCK))
    name = engine.add(fresh(150 * BLOCK), answer=10 * BLOCK)
    assert name in engine.step()
    engine.finish()
    assert sum(engine.computed(name)) == 160 * BLOCK - 1  # so it was never preempted
    assert engine.cached(kept, "a") == 40 * BLOCK
    assert blocks(engine) == [40]
    engine.serve(fresh(POOL * BLOCK - 1))
    assert blocks(engine) == []


def test_at_the_cap_the_lease_with_least_time_left_gives_way(engine):
    for seconds in (3600, 300, 1800):
        keep(engine, fresh(40 * BLOCK), seconds)
    assert blocks(engine) == [40, 20, 40]
    assert list_prefixes(engine, "a")["pool_share"] == 0.5


def test_the_tenant_who_holds_most_gives_way(engine):
    keep(engine, fresh(150 * BLOCK), 86400)
    assert blocks(engine) == [100]
    keep(engine, fresh(30 * BLOCK), tenant="b")
    assert (blocks(engine), blocks(engine, "b")) == ([70], [30])
    keep(engine, fresh(90 * BLOCK), 86400, tenant="b")
    assert sum(blocks(engine)) == sum(blocks(engine, "b")) == 50


def test_the_operators_caps(monkeypatch):
    monkeypatch.setenv("FARSPAN_TENANT_RETENTION_SHARE", "0.1")
    keep(engine := Engine(blocks=POOL), fresh(40 * BLOCK))
    assert blocks(engine) == [20]
    monkeypatch.setenv("FARSPAN_RETENTION_SHARE", "0")
    keep(engine := Engine(blocks=POOL), fresh(40 * BLOCK))
    assert blocks(engine) == []


def test_a_tenant_has_a_bounded_number_of_leases():
    engine = Engine()
    for _ in range(leases.MOST_PER_TENANT + 5):
        keep(engine, fresh(BLOCK))
    assert len(blocks(engine)) == leases.MOST_PER_TENANT


def test_only_its_tenant_sees_or_releases_a_prefix(engine):
    kept = keep(engine, fresh(10 * BLOCK))
    (row,) = list_prefixes(engine, "a")["data"]
    assert blocks(engine, "b") == []
    assert release_prefixes(engine, "b", row["id"]) == release_prefixes(engine, "b", None) == []
    assert release_prefixes(engine, "a", row["id"]) == [row["id"]]
    assert engine.cached(kept, "a") == len(kept)
    flood(engine)
    assert engine.cached(kept, "a") == 0


def test_held_blocks_are_counted_as_retained_or_active(engine):
    kept, same = keep(engine, fresh(10 * BLOCK)), {"idle": 0, "held": 10}
    assert count_blocks(engine) == {"active": 0, "retained": 10, "free": POOL - 10, **same}
    engine.add([*kept, 1], answer=5, salt="a")
    engine.step()
    assert count_blocks(engine) == {"active": 11, "retained": 0, "free": POOL - 11, **same}


def test_the_cache_can_be_reset(engine):
    kept = keep(engine, fresh(10 * BLOCK))
    assert engine.scheduler.reset_prefix_cache()
    assert (engine.cached(kept, "a"), blocks(engine)) == (0, [])


@pytest.mark.parametrize("layers", [("full",), ("full", "sliding"), ("full", "mamba")], ids=str)
def test_no_block_is_lost_under_random_traffic(layers, clock):
    engine, rng = Engine(blocks=POOL, layers=layers), random.Random(0)
    documents = [fresh(rng.randrange(70 * BLOCK)) for _ in range(6)]
    for _ in range(400):
        prompt, tenant = rng.choice(documents) + fresh(rng.randrange(1, 300)), rng.choice("abc")
        ends = (rng.randrange(len(prompt) + 1) for _ in range(rng.randrange(3)))
        hints = [Hint(tenant, end, rng.choice([30, 300])) for end in ends]
        name = engine.add(prompt, answer=rng.randrange(1, 20), retain=hints, salt=tenant)
        for _ in range(rng.randrange(20)):
            engine.step()
        if rng.random() < 0.1:
            engine.abort(name)
        clock.now += 1
        assert engine.scheduler.leases.held.total() <= POOL // 2
    engine.finish()
    for tenant in "abc":
        release_prefixes(engine, tenant, None)
    queue = engine.scheduler.kv_cache_manager.block_pool.free_block_queue
    assert queue.unretained == len({b.block_id for b in queue.get_all_free_blocks()}) == POOL
    assert not any(engine.scheduler.leases.held.values())
