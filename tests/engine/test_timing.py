"""What the start-up timing decides, by a scripted clock, and what the server then says."""

import asyncio
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
from torch.testing import assert_close

from cuda_rig import cuda_process, make_rig
from farspan.engine.frontend.attention import start
from farspan.engine.verdicts import Timing, Verdict
from farspan.settings import Settings
from farspan_kernels.launch import Launch
from paged_batches import make_batch

SHAPE = "6x2x64 auto 16"
BEST = Launch(32, 4, 5)
WON = Timing("0.0", SHAPE, "won", (32, 4, 5), ((2, 8192), (4, 2048)), ((4, 2048, 2.0),))


def steady(speedup):
    """A clock by which each launch but the best is a tenth slower."""

    def seconds(trial, *_):
        ours = (1 if trial.launch == BEST else 1.1) / speedup(trial)
        return [ours if trial.launch else 1.0] * 5

    return seconds


def failing(error, launches):
    def seconds(trial, *_):
        if launches(trial.launch):
            raise error
        return CLOCKS["large groups win"](trial)

    return seconds


CLOCKS = {
    "large groups win": steady(lambda t: 2 if t.requests * t.shared_tokens >= 8192 else 0.9),
    "a lucky case": steady(lambda t: 2 if t.shared_tokens in (512, 8192) else 0.9),
    "a tie": steady(lambda _: 1.02),
    "overlapping": lambda t, *_: [0.85, 0.85, 0.9, 1, 1] if t.launch else [0.95, 0.95, 1, 1, 1],
    "noisy": lambda t, *_: [0.1, 0.2, 0.3, 0.4, 0.5] if t.launch else [1, 2, 3, 4, 5],
    "broken": failing(RuntimeError("no graph\nand advice"), bool),
}


@contextmanager
def scripted(seconds, free_bytes=1 << 40, time_limit=3600):
    from farspan.engine.worker.cuda import clock, tuning

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(clock, "seconds", seconds)
        patch.setattr(tuning, "_SECONDS", time_limit)
        patch.setattr(torch.accelerator, "get_memory_info", lambda: (free_bytes, 1 << 40))
        patch.setattr(torch.accelerator, "empty_cache", lambda: None)
        yield


def warm_up(rig, capture=lambda: None, file: Path | None = None, rank=0) -> list[Timing]:
    """As vLLM's executor does it. `capture` stands for the capture of the graphs."""
    from vllm.v1.worker.worker_base import WorkerWrapperBase

    from farspan.engine.worker.cuda import tuning
    from farspan.engine.worker.paths import timings
    from farspan.settings import process_settings, use_settings

    use_settings(process_settings().model_copy(update={"verdict": file}))
    tuning.extend()
    wrapper = WorkerWrapperBase()
    wrapper.worker = SimpleNamespace(
        vllm_config=rig.config, rank=rank, compile_or_warm_up_model=capture
    )
    wrapper.compile_or_warm_up_model()
    return list(timings.values())


def decided(folder: Path, clock: str, *limits: int) -> Timing:
    from farspan.engine.worker.paths import running

    rig, captured = make_rig(folder), []
    batch = make_batch([({"a": 33}, 3)] * 2, dtype=torch.float16)
    with scripted(CLOCKS[clock], *limits):
        (timing,) = warm_up(rig, lambda: captured.append(rig.build(batch)), folder / "verdict")
    if timing.outcome == "won":
        assert (running(), captured[0].launch) == (["exact"], BEST)
    else:  # the graphs hold nothing of ours
        assert (running(), type(captured[0]).__name__) == ([], "FlashAttentionMetadata")
    return timing


def replayed(folder: Path) -> None:
    """The floors hold for a step that was captured before, and the proof is free of them."""
    from farspan.engine.worker.proof import compare_kernels

    rig = make_rig(folder)
    timing = replace(WON, floors=((2, 8192), (3, 1024)))
    Verdict("exact", None, (timing,)).write(file := folder / "verdict")
    warm_up(rig, file=file)
    requests = [({"a": 64}, 1)] * 3 + [({"b": 64}, 2)] * 2 + [({"c": 63}, 3)] * 3
    batch = make_batch(requests, dtype=torch.float16)
    table = batch.block_table.clone()
    batch.block_table.zero_()
    captured = rig.build(batch)
    batch.block_table.copy_(table)
    rig.build(batch)
    assert_close(rig.forward(batch, captured), batch.expected(), atol=4e-3, rtol=0)
    assert rig.stock_calls[-1]["lengths"] == [1, 0, 0, 1026, 1026, 1011, 1011, 1011]
    assert compare_kernels() == []


def timed_again(folder: Path, remembered: Timing, rank: int) -> bool:
    Verdict("exact", None, (remembered,)).write(file := folder / "verdict")
    with scripted(clock := Mock(side_effect=CLOCKS["a tie"])):
        (timing,) = warm_up(make_rig(folder), file=file, rank=rank)
    assert file.exists() == (timing == remembered)  # a new choice must be proven
    return clock.called


def without_proof(folder: Path) -> None:
    from farspan.engine.worker.paths import running

    rig = make_rig(folder)
    with scripted(clock := Mock()):
        assert warm_up(rig) == []
    assert running() == ["exact"] and not clock.called


def one_launch_does_not_fit(folder: Path) -> Timing:
    from triton.runtime.errors import OutOfResources

    with scripted(failing(OutOfResources(2, 1, "shared memory"), lambda launch: launch == BEST)):
        return warm_up(make_rig(folder), file=folder / "verdict")[0]


def real_trials(folder: Path) -> None:
    """What the clock is given is the same attention on both sides, and ours takes every request."""
    rig, outputs = make_rig(folder, graphs="NONE", drafts=1), {}
    rig.config.model_config.max_model_len, rig.config.scheduler_config.max_num_seqs = 1024, 3

    def seconds(trial, plan, attend):
        if trial.shared_tokens and trial.launch in (None, BEST):
            outputs[trial.requests, trial.launch] = attend(plan())
        return CLOCKS["a tie"](trial)

    with scripted(seconds):
        (timing,) = warm_up(rig, file=folder / "verdict")
    assert [case[:2] for case in timing.speedups] == [(2, 512), (3, 512), (3, 0)]
    assert rig.builder.count_shared() == 2 + 3
    assert_close(outputs[3, BEST], outputs[3, None], atol=4e-3, rtol=0)


@pytest.fixture(scope="module")
def worker():
    with cuda_process() as run:
        yield run


def test_the_best_launch_runs_from_the_smallest_groups_that_win(worker, tmp_path):
    timing = worker(decided, tmp_path, "large groups win")
    assert (timing.outcome, timing.launch) == ("won", (32, 4, 5))
    assert timing.floors == ((2, 8192), (4, 2048), (32, 512))
    assert {(8, 0, 0.9), (2, 512, 0.9), (32, 8192, 2.0)} < set(timing.speedups)


def test_a_win_below_a_loss_sets_no_floor(worker, tmp_path):
    assert worker(decided, tmp_path, "a lucky case").floors == ((2, 8192),)


@pytest.mark.parametrize(
    ("given", "outcome", "fault"),
    [
        (["a tie"], "lost", None),
        (["overlapping"], "lost", None),
        (["noisy"], "noisy", "its samples spread by 100% > 20%"),
        (["broken"], "failed", "RuntimeError: no graph"),
        (
            ["a tie", 1000],
            "failed",
            "MemoryError: too little GPU memory is free beside the KV pool",
        ),
        (["a tie", 1 << 40, -1], "failed", "TimeoutError: it ran out of time"),
    ],
)
def test_stock_attention_runs_unless_ours_is_shown_to_win(worker, tmp_path, given, outcome, fault):
    timing = worker(decided, tmp_path, *given)
    assert (timing.outcome, timing.fault) == (outcome, fault)


def test_only_cases_that_fit_in_the_free_memory_are_timed(worker, tmp_path):
    timing = worker(decided, tmp_path, "large groups win", 8 << 20)
    assert max(tokens for _, tokens, _ in timing.speedups) == 2048


def test_a_launch_that_does_not_fit_is_passed_over(worker, tmp_path):
    timing = worker(one_launch_does_not_fit, tmp_path)
    assert (timing.outcome, timing.launch) == ("won", (64, 4, 5))


def test_the_floors_hold_under_replay(worker, tmp_path):
    worker(replayed, tmp_path)


def test_both_sides_of_a_trial_do_the_same_work(worker, tmp_path):
    worker(real_trials, tmp_path)


def test_no_proof_means_no_timing(worker, tmp_path):
    worker(without_proof, tmp_path)


@pytest.mark.parametrize(
    ("remembered", "rank", "again"),
    [
        (WON, 0, False),
        (replace(WON, outcome="lost", floors=()), 0, False),
        (WON, 1, True),
        (Timing("0.0", SHAPE, "noisy", fault="it spread"), 0, True),
    ],
)
def test_each_worker_remembers_a_clear_result(worker, tmp_path, remembered, rank, again):
    assert worker(timed_again, tmp_path, remembered, rank) == again


@pytest.fixture
def attach(tmp_path, monkeypatch):
    """Starts on workers that give these answers. Returns the log, the metrics and the questions."""

    def attach(running, timings, backend="FLASH_ATTN"):
        answers = {"running": running, "backends": [backend], "compare_kernels": []}
        asked, logger, metrics = [], Mock(), Mock()

        async def ask(_method, question):
            asked.append(question)
            if question == "timings":
                return [[[asdict(timing)] for timing in timings]]
            return [[answers.get(question)]]

        async def generate(*_):
            asked.append("generate")

        monkeypatch.setattr(start, "logger", logger)
        monkeypatch.setattr(start, "compare_generations", generate)
        engine = SimpleNamespace(engine_core=SimpleNamespace(call_utility_all_async=ask))
        settings = Settings(device="cuda", kernels="exact", verdict=tmp_path / "verdict")
        asyncio.run(start.attach(engine, settings, metrics))
        return [args[0] % args[1:] for _, args, _ in logger.mock_calls], metrics, asked

    return attach


def test_the_timings_are_proven_once_remembered_and_shown(attach, tmp_path):
    timings = WON, Timing("0.1", SHAPE, "noisy", fault="it spread")
    Verdict("exact").write(tmp_path / "verdict")  # from before there was a timing
    assert attach(["exact"], timings)[2][-3:] == ["begin_trial", "generate", "end_trial"]
    assert Verdict.read(tmp_path / "verdict") == Verdict("exact", None, timings)

    log, metrics, asked = attach(["exact"], timings)
    assert "generate" not in asked
    assert log == [
        "Attention timing: shared-prefix decode wins from 2 requests on 8,192 or 4 requests on "
        "2,048 tokens, up to 2.00x stock, with launch 32,4,5 (1 of 2 timings); it was too noisy "
        "(it spread), and the next start tries again (1 of 2 timings).",
        "Attention: exact.",
    ]
    metrics.attention_timing.assert_any_call("0.0", SHAPE, "won", "32,4,5")
    metrics.attention_speedup.assert_called_once_with("0.0", SHAPE, 4, 2048, 2.0)
    metrics.attention_floor.assert_called_with("0.0", SHAPE, 4, 2048)


def test_the_log_says_why_stock_attention_runs(attach):
    lost = replace(WON, outcome="lost", floors=(), speedups=((2, 512, 0.8), (8, 0, 0.99)))
    (timed, why), metrics, _ = attach([], [lost])
    assert timed == "Attention timing: shared-prefix decode does not win, at best 0.80x stock."
    assert why.startswith("Attention: stock, as shared-prefix decode was not shown to be faster")
    metrics.attention_path.assert_called_once_with("stock", "none")

    (why,), *_ = attach([], [], "FLASHINFER")  # as on a B200
    assert why.startswith("Attention: stock, as vLLM chose FLASHINFER for this GPU and model")
