"""The real scheduler's chunks on a GPU, timed by a model of attention's waves."""

from math import ceil
from types import SimpleNamespace

import pytest

from engine.bare_scheduler import BLOCK, Engine, fresh
from farspan.engine.core.extension import after_scheduler
from farspan.engine.core.scheduling.waves import Card, Waves

CONTEXT = 1 << 17
MODELS = {  # hidden size, heads, KV heads, head size
    "Qwen3-4B": (2560, 32, 8, 128),
    "Qwen3-30B-A3B": (2048, 32, 4, 128),
    "Qwen2.5-7B": (3584, 28, 4, 128),
    "Llama-70B": (8192, 64, 8, 128),
    "Llama-1B": (2048, 32, 8, 64),
}
CARDS = {  # with vLLM's tokens in a step
    "H100": (Card(132, 9), 8192),
    "H100 PCIe": (Card(114, 9), 8192),
    "A100": (Card(108, 8), 2048),
    "L40S": (Card(142, 8), 2048),
    "B200": (Card(148, 10), 16384),
}


def on_gpu(model, tp, card, told=True, **options):
    names = "hidden_size", "num_attention_heads", "num_key_value_heads", "head_dim"
    shape, (card, step) = dict(zip(names, MODELS[model], strict=True)), CARDS[card]
    engine = Engine(8 * CONTEXT // BLOCK, gpu=(shape, tp), max_num_batched_tokens=step, **options)
    if told:
        engine.scheduler.fit_to(card)
    return engine


def attention_time(chunks, model, tp, card, decodes=()):
    """Over the ideal. Decodes take the multiprocessors that their keys need, at most one a tile."""
    (_, heads, kv_heads, head_size), (card, _) = MODELS[model], CARDS[card]
    heads, kv_heads = heads // tp, max(kv_heads // tp, 1)
    lanes, rows = heads, 256 if card.generation == 10 else 128
    if card.generation == 9:
        lanes, rows = kv_heads, 192 if head_size == 64 else 128
    done = time = 0
    for tokens in chunks:
        keys = done + tokens / 2
        tiles = ceil(tokens * heads / lanes / rows) + sum(min(n / keys, 1) for n in decodes)
        time += ceil(tiles * lanes / card.multiprocessors) * rows * keys
        done += tokens
    return time / (done**2 / 2 * heads / card.multiprocessors)


def prefill(engine, decodes=(), tokens=CONTEXT):
    for length in decodes:
        name = engine.add(fresh(length), answer=5000)
        while name not in engine.first_token:
            engine.step()
    long = engine.add(fresh(tokens))
    while long not in engine.first_token:
        engine.step()
    return engine.computed(long)


@pytest.mark.parametrize("decodes", [(), (500,) * 24, (60_000,) * 3], ids=len)
@pytest.mark.parametrize(
    "setup",
    [
        *(("Qwen3-4B", 1, card) for card in CARDS),
        ("Qwen3-4B", 8, "H100"),
        ("Qwen3-30B-A3B", 2, "H100"),
        ("Qwen2.5-7B", 1, "H100 PCIe"),
        ("Qwen2.5-7B", 2, "L40S"),
        ("Llama-70B", 4, "H100"),
        ("Llama-70B", 8, "A100"),
        ("Llama-1B", 1, "H100"),
    ],
    ids=str,
)
def test_attention_at_128k_is_within_3_percent_of_stock(setup, decodes, monkeypatch):
    ours = prefill(on_gpu(*setup), decodes)
    monkeypatch.setenv("FARSPAN_SCHEDULING", "stock")
    stock = prefill(on_gpu(*setup, told=False), decodes)
    assert attention_time(ours, *setup, decodes) <= 1.03 * attention_time(stock, *setup, decodes)


@pytest.mark.parametrize("layers", [("full",), ("full", "mamba")], ids=str)
def test_deep_chunks_are_still_small(layers):
    chunks = prefill(on_gpu("Qwen3-4B", 1, "H100", layers=layers))
    assert chunks[0] > 4000
    assert chunks[-5] == 1056  # 264 tiles on 132 multiprocessors


@pytest.mark.parametrize("told", [True, False])
def test_a_short_request_passes_a_long_one(told):
    engine = on_gpu("Qwen3-4B", 1, "H100", told, async_scheduling=True)
    engine.add(fresh(CONTEXT))
    for _ in range(10):
        engine.step()
    short = engine.add(fresh(700))
    assert engine.step() == {short: 700}


def test_a_chunk_ends_on_a_recurrent_layers_block():
    assert Waves(132, 2, 16, unit=544).chunk(600, 544, 8192, 0) % 544 == 0


def test_latent_attention_keeps_vllms_chunks(monkeypatch):
    engine = on_gpu("Qwen3-4B", 1, "H100", told=False)
    monkeypatch.setattr(type(engine.scheduler.vllm_config.model_config), "use_mla", True)
    engine.scheduler.fit_to(CARDS["H100"][0])
    assert set(prefill(engine)) == {8192}


@pytest.mark.parametrize(
    ("cards", "chunk"), [([132, 132], 1056), ([132, 114], 8192), ([132, None], 8192)]
)
def test_the_workers_name_the_card(monkeypatch, cards, chunk):
    platform = SimpleNamespace(
        num_compute_units={114: 114, 132: 132}.__getitem__,
        get_device_capability=lambda index: SimpleNamespace(major=9),
    )
    monkeypatch.setattr("farspan.engine.core.scheduling.card.current_platform", platform)
    workers = [SimpleNamespace(device=SimpleNamespace(index=card)) for card in cards]
    engine = on_gpu("Qwen3-4B", 1, "H100", told=False)
    core = SimpleNamespace(
        scheduler=engine.scheduler,
        vllm_config=engine.scheduler.vllm_config,
        collective_rpc=lambda ask: list(map(ask, workers)),
    )
    after_scheduler(core)
    assert prefill(engine)[-2] == chunk
