"""Speeds by length, as measured and as planned: the table, the plots and the calibration."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import TYPE_CHECKING

from farspan.planning import PlanError
from farspan.planning.quantities import duration, figure
from farspan.planning.speed.rates import Measured
from farspan.planning.speed.timing import Timing
from farspan_bench.client.chat import Reply
from farspan_bench.harness.plots import legend_above, log_scale
from farspan_bench.harness.report import Figure, Report, Section
from farspan_bench.ttft.prediction import Planner

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_UNCACHED_TOKENS = 32
"""Assumed of a warm prompt, where the server does not say: its question, and part of a block."""


@dataclass
class Sample:
    length: int
    cold: Reply
    warm: Reply | None = None


@dataclass(frozen=True)
class _Speed:
    name: str
    unit: str
    measured: Callable[[Measured], float | None]
    planned: Callable[[Timing, Measured], float]

    def shown(self, value: float | None) -> str:
        if value is None:
            return "-"
        return duration(value) if self.unit == "s" else f"{figure(value)} {self.unit}"


_COLD, _WARM, _DECODE = _SPEEDS = (
    _Speed("cold", "s", lambda p: p.cold_seconds, lambda t, p: t.first_token(p.tokens)),
    _Speed("warm", "s", lambda p: p.warm_seconds, lambda t, p: t.first_token(p.tokens, p.cached)),
    _Speed(
        "decode",
        "tokens/s",
        lambda p: p.step_seconds and 1 / p.step_seconds,
        lambda t, p: 1 / t.step(p.tokens, 1),
    ),
)


def summarise(
    samples: Sequence[Sample], planner: Planner, notes: list[str], report: Report
) -> None:
    if not samples:
        return
    lengths = sorted({sample.length for sample in samples})
    groups = {n: [sample for sample in samples if sample.length == n] for n in lengths}
    points = {n: point for n, group in groups.items() if (point := _point(group))}
    notes = [*notes, *report.failures(_errors(samples)), planner.note]
    predicted = planner.predicted()
    plans = {"planned": predicted} if predicted else {}
    try:
        calibration, plans["fitted"] = planner.calibrated(list(points.values()))
        report.extras["calibration"] = calibration.model_dump()
        miss = _worst_miss(plans["fitted"], points.values())
        notes.append(
            "Fitted is the planner at this run's own rates, so it is no prediction. "
            f"It misses a cold first token or a decode speed by up to {miss:.0%}. "
            f"To plan with them: farspan plan MODEL --calibration {report.folder / 'results.json'}"
        )
    except PlanError as error:
        notes.append(f"There is no calibration: {error}.")
    for speed in _SPEEDS:
        for length, point in points.items():
            if value := speed.measured(point):
                name = f"{speed.name}{' first token' * (speed.unit == 's')} at {length:,}"
                report.figures[name] = Figure(value, speed.unit, speed.unit != "s")
    rows = [_row(group, points.get(length), plans) for length, group in groups.items()]
    plots = [partial(_plot, s, list(points.values()), plans) for s in ([_COLD, _WARM], [_DECODE])]
    report.add(Section("First token and decode, medians", rows, plots if points else (), notes))


def _worst_miss(timing: Timing, points: Iterable[Measured]) -> float:
    return max(
        abs(speed.planned(timing, point) / value - 1)
        for point in points
        for speed in (_COLD, _DECODE)
        if (value := speed.measured(point))
    )


def _errors(samples: Iterable[Sample]) -> list[str]:
    return [r.error for s in samples for r in (s.cold, s.warm) if r and r.error]


def _median(values: Iterable[float | None]) -> float | None:
    found = [value for value in values if value is not None]
    return median(found) if found else None


def _point(samples: Sequence[Sample]) -> Measured | None:
    colds = [sample.cold for sample in samples if not sample.cold.error]
    warms = [sample.warm for sample in samples if sample.warm and not sample.warm.error]
    if (cold := _median(reply.first_token_seconds for reply in colds)) is None:
        return None
    tokens = int(_median(reply.prompt_tokens for reply in colds) or samples[0].length)
    new = _median(
        reply.prompt_tokens - reply.cached_tokens
        for reply in warms
        if reply.prompt_tokens and reply.cached_tokens is not None
    )
    return Measured(
        tokens,
        cold,
        step_seconds=_median(reply.step_seconds for reply in colds),
        warm_seconds=_median(reply.first_token_seconds for reply in warms),
        cached=max(0, tokens - max(1, int(new or _UNCACHED_TOKENS))),
    )


def _row(
    samples: Sequence[Sample], point: Measured | None, plans: Mapping[str, Timing]
) -> dict[str, str]:
    row = {"length": f"{samples[0].length:,}", "prompt": f"{point.tokens:,}" if point else "-"}
    for speed in _SPEEDS:
        row[speed.name] = speed.shown(speed.measured(point) if point else None)
        for name, timing in plans.items():
            planned = speed.planned(timing, point) if point else None
            row[f"{speed.name}, {name}"] = speed.shown(planned)
    return row | {"failed": str(len(_errors(samples)))}


def _plot(
    speeds: Sequence[_Speed], points: list[Measured], plans: Mapping[str, Timing], axes: "Axes"
) -> None:
    tokens = [point.tokens for point in points]
    for number, speed in enumerate(speeds):
        colour = f"C{number}"
        values = [speed.measured(point) or float("nan") for point in points]
        axes.plot(tokens, values, "o-", color=colour, label=speed.name)
        for name, timing in plans.items():
            planned = [speed.planned(timing, point) for point in points]
            style = "--" if name == "planned" else ":"
            axes.plot(tokens, planned, style, color=colour, label=f"{speed.name}, {name}")
    axes.set(xlabel="prompt tokens", xscale="log")
    axes.set_xticks(tokens, [f"{count:,}" for count in tokens])
    axes.set_xticks([], minor=True)
    if speeds[0].unit == "s":
        axes.set(ylabel="first token, s")
        log_scale(axes, "y")
    else:
        axes.set(ylabel="decode, tokens/s", ylim=(0, 1.1 * axes.get_ylim()[1]))
    legend_above(axes)
