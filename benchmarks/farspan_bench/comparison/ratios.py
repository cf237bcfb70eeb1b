"""One benchmark's figures on each server, and farspan's gain over the others."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

from farspan.planning.quantities import duration, figure
from farspan_bench.harness.plots import legend_above, log_scale
from farspan_bench.harness.report import Figure, Report, Section

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_OURS = "farspan"
_ROWS_IN_A_PLOT = 12
Gains = dict[str, dict[str, float]]
"""By figure, and then by the other server."""


def gains(reports: Mapping[str, Report]) -> Gains:
    """Above 1 farspan is better. A figure that is missing, or would divide by zero, has none."""
    found: Gains = {}
    for name, ours in reports[_OURS].figures.items() if _OURS in reports else ():
        for server, report in reports.items():
            if server != _OURS and (theirs := report.figures.get(name)):
                over, under = (ours, theirs) if ours.more_is_better else (theirs, ours)
                if under.value:
                    found.setdefault(name, {})[server] = over.value / under.value
    return found


def section(title: str, reports: Mapping[str, Report]) -> Section:
    ratios, rows = gains(reports), []
    others = [server for server in reports if server != _OURS and _OURS in reports]
    for name in dict.fromkeys(name for report in reports.values() for name in report.figures):
        values = {server: _shown(report.figures.get(name)) for server, report in reports.items()}
        own = {server: f"{gain:.2f}x" for server, gain in ratios.get(name, {}).items()}
        rows.append({"": name, **values, **{f"gain over {s}": own.get(s, "-") for s in others}})
    failed = {server: f"{report.failed:,}" for server, report in reports.items()}
    rows.append({"": "failed requests", **failed, **{f"gain over {s}": "" for s in others}})
    names, step = list(ratios), _ROWS_IN_A_PLOT
    parts = ({n: ratios[n] for n in names[at : at + step]} for at in range(0, len(names), step))
    return Section(title, rows, [partial(_plot, part, others) for part in parts])


def _shown(found: Figure | None) -> str:
    if found is None:
        return "-"
    if found.unit == "s":
        return duration(found.value)
    return f"{figure(found.value)}{' ' * (found.unit != '%')}{found.unit}"


def _plot(ratios: Gains, others: list[str], axes: "Axes") -> None:
    for server, marker in zip(others, "ox", strict=False):
        found = {y: own[server] for y, own in enumerate(ratios.values()) if server in own}
        axes.plot(list(found.values()), list(found), marker, label=f"over {server}")
    axes.axvline(1, color="0.5")
    axes.set_yticks(range(len(ratios)), list(ratios), fontsize=8, parse_math=False)
    axes.set(xlabel="farspan's gain (above 1 is better)", ylim=(len(ratios) - 0.5, -0.5))
    log_scale(axes, "x")
    axes.update_datalim([(0.5, 0), (2, 0)])  # so that noise looks small
    axes.autoscale(axis="x")
    axes.grid(axis="y", color="0.92")
    legend_above(axes)
