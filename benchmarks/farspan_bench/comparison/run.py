"""Starts each server in turn, and runs each benchmark on it."""

import shlex
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from farspan.errors import FarspanError
from farspan_bench.client.endpoint import Target, reach
from farspan_bench.comparison import contenders, ratios
from farspan_bench.comparison.contenders import Contender
from farspan_bench.harness.report import Report, Section
from farspan_bench.inputs import prose
from farspan_bench.load import run as load
from farspan_bench.load import traces
from farspan_bench.needle import run as needle
from farspan_bench.replay import run as replay
from farspan_bench.server import serving
from farspan_bench.ttft import run as ttft

_BENCHMARKS = {"ttft": ttft, "load": load, "replay": replay, "needle": needle}
"""In the order that they run. Needles leave work in the background, which would slow the others."""
_READING = (
    "A gain above 1 means that farspan is better. Each figure is from one run, so small gains are "
    "noise. Latencies are of the requests that were answered. Each server's own reports are in "
    "the folders beside this one."
)


@dataclass(frozen=True, kw_only=True)
class Options:
    model: str
    out: Path
    flags: Sequence[str] = ()
    """vLLM's, for all three servers."""
    tuned_flags: Sequence[str] | None = None
    farspan_flags: Sequence[str] = ()
    benchmarks: Sequence[str] = tuple(_BENCHMARKS)
    text: Path | None = None
    traces: Sequence[Path] = ()
    seed: int = 0
    quick: bool = False


def run(options: Options) -> Report:
    # A fault in a file shows now, and not once a model has loaded.
    for trace in options.traces:
        traces.read(trace)
    if options.text:
        prose.read(options.text)
    device = contenders.device()
    with tempfile.TemporaryDirectory(prefix="farspan-") as home:
        flags = options.flags, options.tuned_flags, options.farspan_flags
        servers = contenders.contenders(device, Path(home), *flags)
        with Report("all", options.out, asdict(options) | {"device": device}) as report:
            comparison = _Comparison(options)
            try:
                for server in servers:
                    comparison.measure(server)
            finally:
                comparison.summarise(servers, [contenders.ON_CPU] * (device == "cpu"), report)
            if comparison.faults:
                raise FarspanError(comparison.faults[0])
    return report


class _Comparison:
    """A server or a benchmark that fails does not stop the others."""

    def __init__(self, options: Options) -> None:
        self._options = options
        names = (name for name in _BENCHMARKS if name in options.benchmarks)
        self._reports: dict[str, dict[str, Report]] = {name: {} for name in names}
        self._window: int | None = None
        """The first server's, so that all get the same lengths."""
        self._attention: dict[str, str] = {}
        self.faults: list[str] = []

    def measure(self, server: Contender) -> None:
        options, folder = self._options, self._options.out / server.name
        print(f"Starting {server.name}: {shlex.join(server.flags)}", file=sys.stderr)
        folder.mkdir(exist_ok=True)
        how: dict[str, Any] = {"environment": server.environment, "module": server.module}
        with ExitStack() as stack:
            try:
                started = serving(options.model, *server.flags, log=folder / "server.log", **how)
                url = stack.enter_context(started).url
                with reach(Target(url=url, out=folder)) as endpoint:
                    self._window = self._window or endpoint.window
                    self._attention[server.name] = endpoint.attention() or "stock"
            except FarspanError:
                self._fault(f"{server.name} did not start: see {folder / 'server.log'}")
                return
            for name, reports in self._reports.items():
                try:
                    reports[server.name] = self._run(name, url, folder / name)
                except FarspanError as error:
                    self._fault(f"{name} failed on {server.name}: {error}")

    def _run(self, name: str, url: str, out: Path) -> Report:
        options, benchmark = self._options, _BENCHMARKS[name]
        own = {"load": {"traces": options.traces}, "needle": {"text": options.text}}
        shared = {"seed": options.seed, "quick": options.quick, "window": self._window}
        chosen = benchmark.Options(url=url, out=out, **shared, **own.get(name, {}))  # type: ignore[arg-type]
        report: Report = benchmark.run(chosen)
        return report

    def _fault(self, text: str) -> None:
        print(text, file=sys.stderr)
        self.faults.append(text)

    def summarise(self, servers: Sequence[Contender], notes: list[str], report: Report) -> None:
        rows = [
            {"": s.name, "flags": shlex.join(s.flags), "attention": self._attention.get(s.name, "")}
            for s in servers
        ]
        report.add(Section("Servers", rows, notes=[*notes, _READING, *self.faults]))
        report.extras["servers"] = {server.name: server.flags for server in servers}
        report.extras["attention"] = self._attention
        report.extras["notes"] = [*notes, *self.faults]
        report.extras["gains"] = {name: ratios.gains(own) for name, own in self._reports.items()}
        for name, reports in self._reports.items():
            if reports:
                report.add(ratios.section(name, reports))
            for server, own in reports.items():
                report.failed += own.failed
                figures = {label: asdict(figure) for label, figure in own.figures.items()}
                entry = {"server": server, "benchmark": name, "failed": own.failed}
                report.results.append(entry | {"figures": figures, "results": own.results})
