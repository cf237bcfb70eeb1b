import pytest

from farspan.planning import Gpu, Options, PlanError, gpu_table, plan, textbook, tokens
from farspan.planning.gpus import require_gpu
from farspan.planning.models.reader import read_shape
from farspan.planning.models.sources import Checkpoint
from farspan.planning.served import Served, plan_served
from farspan.planning.speed.flops import prefill_flops

GIB = 2**30


@pytest.mark.parametrize(
    ("text", "value"),
    [("128k", 128_000), ("128K", 131_072), ("1m", 10**6), ("1M", 2**20), ("1.5k", 1500)]
    + [(text, 10**6) for text in ("1,000,000", "1_000_000", "1 000 000", " 1000000 ", "1e6")],
)
def test_lengths_are_read_as_vllm_reads_them(text, value):
    assert tokens(text) == value


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"context": "0"}, "context is .*at least 1"),
        ({"context": 10**12}, "at most 100,000,000"),
        ({"context": "1.000"}, "'1.000'.*whole number"),
        ({"context": "1,00"}, "whole number"),
        ({"context": True}, "must be a number"),
        ({"kv_pool_gib": "nan"}, "finite"),
        ({"gpu_price": "2,50"}, "must be a number"),
        ({"cached_share": 80}, "at most 1"),
        ({"kv_dtype": "int3"}, "'int3': must be one of auto"),
        ({"kv_dtype": "fp8_ds_mla"}, "for sparse MLA"),
        ({"contxt": 5}, "no such field"),
        (
            {"tp": 3},
            "--tp 3 does not divide the model's 32 attention heads: use 1, 2, 4, 8, 16 or 32",
        ),
        ({"pp": 33}, "32 layers"),
        ({"tp": 8, "dcp": 2}, "--dcp 2 .* use 1"),
        ({"gpu": "h1000"}, "unknown GPU 'h1000': choose from H100"),
        ({"gpu": {"name": "mine"}}, "memory_gib is missing"),
        ({"layers": 3}, "one or the other"),
        ({"prefix": "128K"}, "less than the context"),
        ({"multi_hop": True}, "needs --data-tokens"),
        ({"input_price": 1}, "both"),
        ({"speculative_tokens": 2}, "prediction layer"),
    ],
)
def test_bad_options_get_one_line(llama, options, complaint):
    with pytest.raises(PlanError, match=complaint) as raised:
        plan(llama, Options(**options))
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        *((n, "H100 80GB") for n in ("h100", "H100 80GB", "h100-80g", "NVIDIA H100 80GB HBM3")),
        ("h100 pcie", "H100 PCIe 80GB"),
        ("h20", "H20 96GB"),
        ("a100", "A100 80GB"),
        ("NVIDIA A100-SXM4-40GB", "A100 40GB"),
        ("a100_40 gb", "A100 40GB"),
        ("rtx4090", "RTX 4090 24GB"),
        ("RTX PRO 6000 Blackwell", "RTX PRO 6000 96GB"),
    ],
)
def test_gpus_by_the_names_that_people_use(typed, name):
    assert require_gpu(typed, gpu_table()).name == name


@pytest.mark.parametrize("typed", ["H100 40GB", "80GB", "rtx", "RTX 6000", "nvidia"])
def test_a_gpu_that_is_only_alike_is_refused(typed):
    with pytest.raises(PlanError):
        require_gpu(typed, gpu_table())


def test_a_users_gpus_come_first(llama, tmp_path, monkeypatch):
    text = '[[gpu]]\r\nname = "H100"\r\nmemory_gib = 40\r\ntflops = 1\r\nbandwidth_gbs = 9\r\n'
    (tmp_path / "gpus.toml").write_bytes(text.encode("utf-8-sig"))
    monkeypatch.setenv("FARSPAN_GPU_FILE", str(tmp_path / "gpus.toml"))
    assert plan(llama, Options(gpu="h100")).memory.total_bytes == 40 * GIB
    assert plan(llama, Options(gpu="h100 80gb")).hardware.gpu == "H100 80GB"


@pytest.mark.parametrize(
    ("local", "sees"),
    [
        ({}, lambda q, k: True),
        ({"sliding_window": 7}, lambda q, k: q - k < 7),
        (
            {"layer_types": ["chunked_attention"] * 32, "attention_chunk_size": 7},
            lambda q, k: q // 7 == k // 7,
        ),
    ],
)
def test_flops_count_the_pairs_that_the_mask_allows(llama, local, sees):
    for cached in (0, 3, 17):
        pairs = sum(sees(q, k) for q in range(cached, 30) for k in range(q + 1))
        flops = prefill_flops(read_shape(llama | local), 30, cached)
        assert flops.attention == pairs * 4 * 4096 * 32
        assert flops.linear == 2 * (6_979_321_856 * (30 - cached) + 128256 * 4096)


def test_sparse_attention_leaves_only_its_indexer_quadratic(latent, sparse):
    dense, picked = (prefill_flops(read_shape(c), 2**22).attention for c in (latent, sparse))
    assert picked / dense == pytest.approx(64 * 128 / (32 * 320), rel=0.01)


def test_the_textbook_comparison():
    schemes = textbook(1_000_000, 128, 4096, 8)
    assert [scheme.share_of_full for scheme in schemes] == [1, 0.004096, 0.125, 0.001]
    assert schemes[0].operations == 1e12 * 128
    assert textbook(100, 128, 4096, 8)[1].share_of_full == 1


def test_memory_adds_up_and_the_range_encloses_the_estimate(llama):
    made = plan(llama, Options(gpu_memory_utilization=0.9, tp=2))
    memory, overhead = made.memory, made.memory.overhead
    assert memory.weights_bytes + overhead.expected + memory.pool_bytes == memory.total_bytes
    assert overhead.left_free == pytest.approx(0.1 * memory.total_bytes)
    low, high = made.capacity.concurrency_range
    assert low < made.max_concurrency < high


def test_a_fit_within_the_overheads_range_is_called_tight(llama):
    longest = plan(llama, Options(gpu="l4")).capacity.longest_context
    assert "tight" in plan(llama, Options(gpu="l4", context=longest)).verdict
    assert "tight" not in plan(llama, Options(gpu="l4", context=longest // 2)).verdict


def test_a_shared_prefix_is_held_and_computed_once(llama):
    asked = {"kv_pool_gib": 32, "prefix": "120K", "users": 16}
    made = plan(llama, Options(**asked))
    assert (made.max_concurrency, made.capacity.shared_concurrency, made.fits) == (2, 17, True)
    assert made.speed.warm_seconds < made.speed.cold_seconds / 8
    uncached = plan(llama, Options(**asked, prefix_caching=False))
    assert (uncached.capacity.shared_concurrency, uncached.fits) == (2, False)
    assert uncached.speed.warm_seconds == uncached.speed.cold_seconds


def test_speed_follows_the_gpus_rates_and_number(llama):
    def speed(tflops=100, bandwidth_gbs=1000, **options):
        gpu = Gpu(name="g", memory_gib=200, tflops=tflops, bandwidth_gbs=bandwidth_gbs)
        return plan(llama, Options(gpu=gpu, **options)).speed

    one = speed()
    assert speed(tflops=200).cold_seconds == pytest.approx(one.cold_seconds / 2)
    assert speed(bandwidth_gbs=2000).tokens_per_second == pytest.approx(2 * one.tokens_per_second)
    assert one.cold_seconds / 2 < speed(tp=2).cold_seconds < 0.6 * one.cold_seconds
    assert speed(pp=2).tokens_per_second == one.tokens_per_second
    assert (
        one.batch_tokens_per_second
        < one.tokens_per_second
        < speed(kv_dtype="fp8").tokens_per_second
    )


@pytest.mark.parametrize(
    ("asked", "kinds"),
    [
        (
            {"context": "512K"},
            [{"kv_dtype"}, {"context"}, {"quantization"}, {"gpu"}, {"tp", "pp", "dcp"}],
        ),
        (
            {"context": "1M", "users": 9},
            [{"context"}, {"tp", "pp", "dcp"}, {"tp", "pp", "dcp", "kv_dtype"}],
        ),
        ({"kv_pool_gib": 9}, [{"kv_dtype"}, {"context"}, {"tp", "pp", "dcp"}]),
        ({"gpu": "l4", "users": 40, "prefix": "120K"}, None),
    ],
)
def test_every_remedy_fits(llama, asked, kinds):
    made = plan(llama, Options(**asked))
    assert (made.fits, made.command, bool(made.remedies)) == (False, None, True)
    assert kinds is None or [set(remedy.options) for remedy in made.remedies] == kinds
    for remedy in made.remedies:
        mended = plan(llama, Options(**asked | remedy.options))
        assert (mended.fits, mended.command) == (True, remedy.command)


def test_the_shorter_window_is_safe_and_within_the_models(llama):
    for gpu, within in ("l4", range(1, 131072)), ("h100", [131072]):
        remedies = plan(llama, Options(gpu=gpu, context="1M")).remedies
        window = next(r.options["context"] for r in remedies if "context" in r.options)
        assert (
            window in within
            and "tight" not in plan(llama, Options(gpu=gpu, context=window)).verdict
        )


def test_more_users_than_vllm_runs_by_default_raise_its_limit(llama):
    assert plan(llama, Options(gpu="l40s", context=256, users=300)).command.endswith(
        "--max-num-seqs 300"
    )


def test_a_plan_that_nothing_mends_says_so(llama):
    made = plan(llama, Options(weights_gib=90_000))
    assert made.remedies == [] and "No one change" in made.notes[0]


def test_copies_of_a_latent_cache_are_mended_by_context_parallelism(latent):
    made = plan(latent, Options(tp=8, kv_pool_gib=2))
    assert {"dcp": 4} in [remedy.options for remedy in made.remedies]


def test_a_context_past_the_models_window_is_said_to_be(llama):
    made = plan(llama, Options(context="256K"))
    assert "not in the model's window" in made.verdict and "131,072" in made.notes[0]
    assert made.command.startswith("VLLM_ALLOW_LONG_MAX_MODEL_LEN=1 farspan serve")


WORKLOAD = {"requests": "1k", "input_tokens": "100k", "output_tokens": 0, "gpu_price": "$2"}
PRICES = {"input_price": 3, "cached_price": 0.3, "output_price": 15}


def test_cost_is_gpu_time_beside_the_users_token_prices(llama):
    made = plan(llama, Options(**WORKLOAD, context="100k", tp=2))
    assert made.cost.on_gpus == pytest.approx(1000 * made.ttft_seconds / 3600 * 2 * 2)
    cost = plan(
        llama, Options(**WORKLOAD | {"output_tokens": 200}, **PRICES, cached_share="80%")
    ).cost
    assert cost.by_token == pytest.approx(1000 * (20_000 * 3 + 80_000 * 0.3 + 200 * 15) / 1e6)
    assert cost.on_gpus == pytest.approx(2 * (cost.prefill_gpu_hours + cost.decode_gpu_hours))
    assert cost.break_even_busy_share == cost.on_gpus / cost.by_token
    assert cost.prefill_gpu_hours < made.cost.prefill_gpu_hours / 2


def test_a_workload_that_does_not_fit_has_only_a_price_by_the_token(llama):
    cost = plan(llama, Options(**WORKLOAD, **PRICES, gpu="l4")).cost
    assert (cost.on_gpus, cost.by_token) == (None, 300)


@pytest.mark.parametrize(
    ("asked", "choice", "why"),
    [
        ({}, "long context", "under a GPU-hour"),
        ({"questions_per_day": "100k"}, "retrieval", "save"),
        ({"questions_per_day": "100k", "multi_hop": True}, "long context", "join"),
        ({"data_tokens": "50M"}, "retrieval", "model's window"),
        ({"data_tokens": "50M", "multi_hop": True}, "both", "model's window"),
        ({"gpu": "l4"}, "retrieval", "memory holds"),
        ({"latency_limit": 2}, "long context", ""),
        ({"latency_limit": 2, "updates_per_day": 200}, "retrieval", "20% of answers"),
        ({"latency_limit": 2, "updates_per_day": 200, "multi_hop": True}, "both", "limit is 2 s"),
        ({"gpu_price": 2, "daily_budget": 0.5}, "retrieval", "budget"),
        ({"latency_limit": 0.001}, "retrieval", "comes closest"),
    ],
)
def test_advice_turns_on_each_of_its_inputs(llama, asked, choice, why):
    advice = plan(llama, Options(**{"data_tokens": "100k"} | asked)).advice
    assert advice.choice == choice and why in advice.reason
    chosen = next(way for way in advice.approaches if way.name == choice)
    assert (chosen.obstacle is None) == (why != "comes closest")


def test_a_running_server_keeps_its_pool_until_the_hardware_is_changed(llama):
    running = {"context": 8192, "tp": 2, "dtype": "bfloat16", "block_size": 16}
    served = Served(Checkpoint("m", llama), running, "NVIDIA H200", blocks=1024, concurrency=2.0)

    def ask(server=served, **asked):
        return plan_served(server, Options(**asked), None, gpu_table())

    assert (ask().max_concurrency, ask().memory.pool_source, ask().notes) == (
        2,
        "live",
        ask(gpu="h200").notes,
    )
    assert (ask(context=4096).max_concurrency, ask(kv_dtype="fp8").max_concurrency) == (4, 4)
    assert (ask(tp=4).memory.pool_source, ask(tp=4).hardware.gpu) == ("estimated", "H200 141GB")
    assert (ask(gpu="l4").hardware.gpus, ask(gpu="l4").context) == (1, 8192)
    assert "stops at 8,192" in ask(context=9000).notes[0]
    assert not any("engine logged" in note for note in ask().notes)
    assert (
        "engine logged a concurrency of 1.50"
        in ask(Served(**vars(served) | {"concurrency": 1.5})).notes[0]
    )
