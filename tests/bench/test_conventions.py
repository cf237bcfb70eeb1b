import json
import os
import signal
import subprocess
import sys
import threading
from importlib.metadata import PackageNotFoundError

import pytest

from farspan_bench.harness import machine
from farspan_bench.harness.progress import tracked
from farspan_bench.harness.report import Report, Section
from farspan_bench.server import free_port

ONE_NEEDLE = "--tasks", "single", "--lengths", "500", "--trials", "1"


@pytest.mark.parametrize("name", ["needle", "ttft", "load", "replay"])
def test_an_unreachable_url_gets_one_line(bench, capsys, name):
    url = f"http://127.0.0.1:{free_port()}"
    assert bench(name, "--url", url, "--model", "m", status=1) is None
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(f"farspan: cannot reach {url}")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(("name", "kept"), [("needle", 3), ("ttft", 1)])
def test_an_interrupted_run_keeps_what_it_has(bench, scripted, request, name, kept, number):
    def interrupt(body, size):
        if len(scripted.requests) == 6:
            signal.pthread_kill(main_thread, number)

    main_thread, scripted.fault = threading.get_ident(), interrupt
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has none
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    ran = bench(name, "--url", scripted.url, status=130)
    assert (ran["stopped"], len(ran["results"])) == ("interrupted", kept)
    assert "incomplete: interrupted" in ran["page"] and "data:image/png" in ran["page"]
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL


def test_each_kind_of_failure_is_counted_and_shown(bench, scripted):
    faults = iter([None, None, "refuse", "cut", None, "error", "refuse"])
    scripted.fault = lambda body, size: next(faults)
    ran = bench("needle", "--url", scripted.url, *ONE_NEEDLE)
    assert [trial["correct"] for trial in ran["results"]] == [False, False, True, False, False]
    assert ran["failed"] == 4 and ran["figures"]["accuracy within the window"]["value"] == 20
    for shown in ("2 failed", "&lt;b&gt;refused", "ended before the answer", "the engine died"):
        assert shown in ran["page"]


def test_a_failed_warm_up_stops_the_run(bench, scripted, capsys):
    scripted.fault = lambda body, size: "refuse"
    assert bench("ttft", "--url", scripted.url, status=1) is None
    (line,) = capsys.readouterr().err.splitlines()
    assert "warm-up" in line and "refused" in line


def test_a_gateway_with_no_list_needs_a_model_and_a_window(bench, scripted, capsys, monkeypatch):
    monkeypatch.setenv("FARSPAN_API_KEY", "the-secret")
    scripted.card, flags = None, ("--url", scripted.url, "--model", "a model", *ONE_NEEDLE)
    bench("needle", *flags, status=1)
    assert "give --window" in capsys.readouterr().err
    ran = bench("needle", *flags, "--window", "2K")
    assert (ran["setup"]["window"], ran["failed"]) == (2048, 0)
    assert scripted.keys == {"Bearer the-secret"} and "the-secret" not in json.dumps(ran)


def test_a_report_has_the_gpu_and_no_absent_package_or_password(tmp_path, monkeypatch):
    def version(name):
        if name in ("farspan", "vllm"):
            raise PackageNotFoundError(name)
        return "1.0"

    (tool := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho NVIDIA L4; echo NVIDIA L4")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.setattr(machine, "version", version)
    report = Report("any", tmp_path, {"url": "http://me:hunter2@127.0.0.1"})
    report.add(Section("<script>", [{"a": "[bold]"}]))
    report.write()
    setup = json.loads((tmp_path / "results.json").read_text())["setup"]
    assert setup["hardware"].startswith("2 × NVIDIA L4") and setup["url"] == "http://127.0.0.1"
    assert setup["torch"] == "1.0" and not {"farspan", "vllm"} & setup.keys()
    assert "<script>" not in (tmp_path / "report.html").read_text()


def test_a_terminal_gets_a_bar(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert list(tracked("abc", "[/label]", 3)) == ["a", "b", "c"]
    printed = capsys.readouterr()
    assert "[/label]" in printed.err and "3/3" in printed.err and not printed.out


def test_help_imports_no_benchmark():
    script = "import sys, farspan.cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"farspan_bench.harness.report", "torch", "pydantic", "httpx"} & {*loaded}
