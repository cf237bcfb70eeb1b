from contextlib import contextmanager

import pytest

from farspan.errors import FarspanError
from farspan_bench.comparison import run
from farspan_bench.comparison.contenders import contenders

QUICK = "all", "a model", "--quick", "--max-model-len", "512", "--benchmarks", "ttft"


@pytest.fixture
def launches(start, monkeypatch):
    """Scripted servers stand in for the three. `script` may change one, or raise."""

    class Launches(list):
        def script(self, name, server):
            pass

    @contextmanager
    def serving(*flags, environment, module, log):
        launches.append((flags, module))
        launches.script(log.parent.name, server := start(512))
        yield server

    launches = Launches()
    monkeypatch.setattr(run, "serving", serving)
    return launches


def test_it_reports_farspans_gain_on_each(bench, launches, tmp_path):
    def script(name, server):
        server.first_token = lambda size: 0.08 * (name == "stock" and size > 100)
        server.model = server.model if name == "farspan" else lambda text: "no idea"

    launches.script = script
    ran = bench(*QUICK, "needle", "--farspan-flags", "--kernels exact")
    assert [module.partition(".")[0] for _, module in launches] == ["vllm", "vllm", "farspan"]
    assert launches[0][0] == ("a model", "--host", "127.0.0.1", "--max-model-len", "512")
    assert "--long-prefill-token-threshold" in launches[1][0] and launches[2][0][-1] == "exact"
    assert ran["gains"]["ttft"]["cold first token at 512"]["stock"] > 2
    accuracies = [r["figures"].get("accuracy within the window") for r in ran["results"]]
    assert [found["value"] for found in accuracies if found] == [0, 0, 100]
    assert "FARSPAN_KERNELS=stock" in ran["page"]
    assert (tmp_path / "out/tuned/needle/report.html").exists()


@pytest.mark.parametrize(
    ("error", "status", "measured"),
    [(FarspanError(), 1, ["stock", "farspan"]), (KeyboardInterrupt(), 130, ["stock"])],
)
def test_what_was_measured_outlives_a_fault(bench, launches, error, status, measured):
    def script(name, server):
        if name == "tuned":
            raise error

    launches.script = script
    ran = bench(*QUICK, status=status)
    assert [result["server"] for result in ran["results"]] == measured
    assert ran["stopped"].startswith("tuned did not start" if status == 1 else "interrupted")


@pytest.mark.parametrize("flag", ["--api-key=secret", "--hf_token=secret", "--host=127.0.0.2"])
def test_a_flag_that_would_expose_something_is_refused(bench, launches, capsys, flag):
    assert bench(*QUICK, flag, status=1) is None
    assert "drop --" in capsys.readouterr().err and not launches


@pytest.mark.parametrize(("device", "plugins"), [("cuda", ""), ("cpu", "farspan_cpu")])
def test_stock_loads_no_plugin_that_it_can_do_without(tmp_path, device, plugins):
    stock, tuned, ours = contenders(device, tmp_path, (), ["--enforce-eager"], ())
    assert stock.environment["VLLM_PLUGINS"] == plugins and "VLLM_PLUGINS" not in ours.environment
    assert stock.environment["FARSPAN_KERNELS"] == "stock"
    assert tuned.flags == (*stock.flags, "--enforce-eager")
    assert {each.environment["VLLM_NO_USAGE_STATS"] for each in (stock, tuned, ours)} == {"1"}
