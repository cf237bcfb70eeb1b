import importlib
import runpy
import subprocess
import sys
from dataclasses import fields

import pytest

from farspan.cli.main import main, parse
from farspan_bench.checks import overhead, planning, retention, sparsity
from farspan_bench.checks.ratio import Ratio
from farspan_bench.harness.catalog import BENCHMARKS
from farspan_bench.kernels import run as kernels

AT_A_URL = "--url", "http://127.0.0.1:1", "--out", "out"
REQUIRED = {
    **dict.fromkeys(("needle", "ttft", "load", "replay", "memory"), AT_A_URL),
    "all": ("model", "--out", "out"),
    "planning": ("folder",),
}


@pytest.fixture
def python_m(monkeypatch):
    """Runs a module as `python -m` does, and returns its exit status."""

    def python_m(module, *words):
        monkeypatch.setattr(sys, "argv", [module, *words])
        with pytest.raises(SystemExit) as stopped:
            runpy.run_module(module, run_name="__main__")
        return stopped.value.code

    return python_m


@pytest.mark.parametrize("name", BENCHMARKS)
def test_each_option_of_each_benchmark_has_a_flag(name):
    args = parse(["bench", name, *REQUIRED.get(name, ())])
    module = importlib.import_module(f"farspan_bench.{BENCHMARKS[name].module}")
    assert {field.name for field in fields(module.Options)} <= vars(args).keys()


def test_the_list_of_benchmarks_imports_none_of_them():
    command = [sys.executable, "-X", "importtime", "-m", "farspan", "bench", "--help"]
    ran = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert "farspan_bench.harness.catalog" in loaded
    assert not {"farspan_bench.checks", "torch", "pydantic", "httpx"} & loaded
    assert all(name in ran.stdout for name in BENCHMARKS)


def test_a_missed_target_exits_1_and_the_next_check_still_runs(python_m, monkeypatch, capsys):
    def check(value):
        return lambda options: iter([Ratio(options.model, "s", value, 1, "stock", at_most=1)])

    monkeypatch.setattr(overhead, "run", check(2))
    monkeypatch.setattr(retention, "run", check(1))
    assert python_m("farspan_bench", "overhead", "retention", "--model", "m") == 1
    missed, met = capsys.readouterr().out.splitlines()
    assert missed.startswith("m: 2 s") and missed.endswith("MISSED") and met.endswith("met")
    assert python_m("farspan_bench", "retention") == 0
    assert [main(["bench", name]) for name in ("overhead", "retention")] == [1, 0]


@pytest.mark.parametrize(("threshold", "status"), [((), 1), (("--thresholds", "0.987"), 0)])
def test_only_the_default_threshold_may_lose_no_needle(python_m, monkeypatch, threshold, status):
    def accuracies(model, lengths, threshold, seed):
        return [(n, sparsity.Accuracy(n, 1, 5, [threshold is None])) for n in lengths]

    monkeypatch.setattr(sparsity, "accuracies", accuracies)
    assert python_m("farspan_bench.sparsity", *threshold) == status
    assert main(["bench", "sparsity", *threshold]) == status
    assert python_m("farspan_bench.sparsity", "--lengths", "100") == 2


@pytest.mark.parametrize(("error", "status"), [(0.1, 0), (0.2, 1)])
def test_the_planners_score_sets_the_exit_status(python_m, monkeypatch, tmp_path, error, status):
    for name in ("observed", "latency"):
        (tmp_path / f"{name}.json").write_text("[]")
    monkeypatch.setattr(planning, "_prefill", lambda *_: [planning.Score("", [("", error)], 0.15)])
    assert python_m("farspan_bench.planning", str(tmp_path)) == status
    assert main(["bench", "planning", str(tmp_path)]) == status


def test_a_kernel_case_that_cannot_run_fails_only_python_m(python_m, monkeypatch):
    class OutOfMemory:
        def __init__(self, options):
            self.options, self.setup, self.cases, self.failed = options, {}, [None], 1

        def measure(self, case):
            return []

    monkeypatch.setattr(kernels, "Sweep", OutOfMemory)
    assert python_m("farspan_bench.kernels") == 1
    assert main(["bench", "kernels"]) == 0
