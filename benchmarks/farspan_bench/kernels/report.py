"""Runs the sweep, and writes it as a report with plots."""

from collections import defaultdict
from dataclasses import asdict, fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from farspan_bench.harness.progress import tracked
from farspan_bench.harness.report import Report, Section
from farspan_bench.kernels.rows import Row
from farspan_bench.kernels.sweep import Sweep, SweepOptions

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TITLES = {
    "shared_decode": "Shared-prefix decode",
    "sparse_prefill": "Sparse prefill (approximate)",
}


def reported(sweep: Sweep, folder: Path) -> list[Row]:
    rows: list[Row] = []
    options = {field.name: getattr(sweep.options, field.name) for field in fields(SweepOptions)}
    with Report("kernels", folder, options | sweep.setup) as report:
        try:
            for case in tracked(sweep.cases, "kernels", len(sweep.cases)):
                rows += sweep.measure(case)
        finally:
            report.results, report.failed = [asdict(row) for row in rows], sweep.failed
            for kernel, title in _TITLES.items():
                if own := [row for row in rows if row.kernel == kernel]:
                    cells = [{k: v for k, v in row.cells.items() if k != "kernel"} for row in own]
                    report.add(Section(title, cells, [partial(_speedups, own)]))
            if sweep.notes:
                report.sections.append(Section("Notes", [], notes=sweep.notes))
    return rows


def _speedups(rows: list[Row], axes: "Axes") -> None:
    lines = defaultdict(list)
    for row in rows:
        planted = row.details.get("planted")
        case = f"{planted:.0%} of blocks" if planted else f"{row.requests} requests"
        label = f"{case if row.context else 'nothing shared'}, against {row.baseline}"
        lines[label].append((row.context or row.details["own_tokens"], row.speedup))
    for label, points in lines.items():
        axes.plot(*zip(*points, strict=True), marker="o", label=label)
    axes.axhline(1, color="grey", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(lambda tokens, _: f"{tokens / 1024:g}K")
    axes.set(xlabel="context, tokens", ylabel="speedup", ylim=(0, None))
    axes.legend(fontsize="x-small")
