"""Throughput and percentiles of latency: a workload's tables and plots."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy

from farspan.planning.quantities import duration, figure
from farspan_bench.harness.plots import legend_above, log_scale
from farspan_bench.harness.report import Figure, Report, Section
from farspan_bench.load.generator import Outcome, Sent

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PERCENTILES = 50, 90, 99


def summarise(outcome: Outcome, report: Report) -> None:
    name, good = outcome.workload, [sent for sent in outcome.requests if not sent.error]
    rate = sum(sent.output_tokens for sent in good) / outcome.seconds
    report.figures[f"{name}: output"] = Figure(rate, "tokens/s", more_is_better=True)
    throughput = {
        "requests": f"{len(outcome.requests):,}",
        "failed": f"{len(outcome.requests) - len(good):,}",
        "time": duration(outcome.seconds),
        "requests/s": figure(len(good) / outcome.seconds),
        "input tokens/s": figure(sum(sent.input_tokens for sent in good) / outcome.seconds),
        "output tokens/s": figure(rate),
    }
    failures = report.failures((sent.error for sent in outcome.requests), name)
    report.add(Section(name, [throughput], notes=[outcome.note, *failures]))
    latencies, rows = _latencies(good), []
    for label, seconds in latencies.items():
        found = {f"p{n}": float(numpy.percentile(seconds, n)) for n in _PERCENTILES}
        rows.append({"": label, **{key: duration(value) for key, value in found.items()}})
        if not label.startswith("whole"):
            report.figures |= {
                f"{name}: {label}, {p}": Figure(found[p], "s") for p in ("p50", "p99")
            }
    if rows:
        plots = partial(_distributions, latencies), partial(_timeline, outcome.requests)
        report.add(Section(f"Latency of {name}", rows, plots))


def _latencies(good: Sequence[Sent]) -> dict[str, list[float]]:
    found: dict[str, list[float]] = {}
    for sent in good:
        label = f"first token, {sent.kind}" if sent.kind else "first token"
        found.setdefault(label, []).append(sent.first_token)
    found["between tokens"] = [gap for sent in good for gap in sent.gaps]
    found["whole request"] = [sent.seconds for sent in good]
    return {label: seconds for label, seconds in found.items() if seconds}


def _distributions(latencies: dict[str, list[float]], axes: "Axes") -> None:
    for label, seconds in latencies.items():
        axes.ecdf(seconds, label=label)
    axes.set(xlabel="seconds", ylabel="share that took no longer")
    log_scale(axes, "x")
    legend_above(axes)


def _timeline(requests: Sequence[Sent], axes: "Axes") -> None:
    good = {number: sent for number, sent in enumerate(requests) if not sent.error}
    starts, firsts, ends = zip(
        *((s.start, s.start + s.first_token, s.start + s.seconds) for s in good.values()),
        strict=True,
    )
    axes.hlines(list(good), starts, firsts, color="C1", label="waiting for its first token")
    axes.hlines(list(good), firsts, ends, color="C0", label="decoding")
    if failed := {number: sent.start for number, sent in enumerate(requests) if sent.error}:
        axes.plot(list(failed.values()), list(failed), "x", color="red", label="failed")
    axes.set(xlabel="seconds from the start", ylabel="request")
    axes.yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    legend_above(axes)
