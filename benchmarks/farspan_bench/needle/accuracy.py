"""Accuracy by length and depth: the table, the heat maps and the lost-in-the-middle curve."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from math import nan
from statistics import fmean, median
from typing import TYPE_CHECKING

from farspan_bench.client.chat import Reply
from farspan_bench.harness.report import Figure, Report, Section

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Trial:
    task: str
    length: int
    depth: int
    expected: str
    correct: bool
    """A request that failed is wrong."""
    reply: Reply


def summarise(trials: Sequence[Trial], window: int, notes: list[str], report: Report) -> None:
    if not trials:
        return
    kinds = list(dict.fromkeys(trial.task for trial in trials))
    lengths = sorted({trial.length for trial in trials})
    rows = [_row([t for t in trials if t.length == length], kinds, window) for length in lengths]
    sides = {
        "within the window": [trial for trial in trials if trial.length <= window],
        "past the window": [trial for trial in trials if trial.length > window],
    }
    for side, found in sides.items():
        if found:
            report.figures[f"accuracy {side}"] = Figure(_accuracy(found), "%", more_is_better=True)
    notes = [*notes, *report.failures(trial.reply.error for trial in trials)]
    if cut := sum(not trial.correct and trial.reply.finish == "length" for trial in trials):
        notes.append(f"{cut:,} wrong answers reached --max-tokens. A reasoning model needs more.")
    maps = (partial(_heat_map, [t for t in trials if t.task == kind], window) for kind in kinds)
    report.add(Section("Needles found", rows, [*maps, partial(_curve, sides)], notes))


def _accuracy(trials: Iterable[Trial]) -> float:
    return 100 * fmean(trial.correct for trial in trials)


def _row(trials: list[Trial], kinds: list[str], window: int) -> dict[str, str]:
    length = trials[0].length
    prompts = [trial.reply.prompt_tokens for trial in trials if trial.reply.prompt_tokens]
    scores = {kind: [trial.correct for trial in trials if trial.task == kind] for kind in kinds}
    return {
        "length": f"{length:,}{', past the window' * (length > window)}",
        **{kind: f"{sum(found)} of {len(found)}" for kind, found in scores.items()},
        "prompt as answered": f"{median(prompts):,.0f}" if prompts else "-",
        "compacted": str(sum(trial.reply.compacted for trial in trials)),
        "failed": str(sum(trial.reply.error is not None for trial in trials)),
    }


def _heat_map(trials: list[Trial], window: int, axes: "Axes") -> None:
    lengths, depths = sorted({t.length for t in trials}), sorted({t.depth for t in trials})
    grid = [[nan] * len(lengths) for _ in depths]
    for y, depth in enumerate(depths):
        for x, length in enumerate(lengths):
            if not (cell := [t for t in trials if (t.length, t.depth) == (length, depth)]):
                continue
            if all(trial.reply.error for trial in cell):
                axes.text(x, y, "failed", ha="center", va="center")
                continue
            grid[y][x] = share = _accuracy(cell)
            ink = "white" if share < 60 else "black"
            axes.text(x, y, f"{share:.0f}%", ha="center", va="center", color=ink)
    image = axes.imshow(grid, cmap="viridis", vmin=0, vmax=100, aspect="auto")
    axes.figure.colorbar(image, label="correct, %")
    axes.set_xticks(range(len(lengths)), [f"{length:,}" for length in lengths])
    axes.set_yticks(range(len(depths)), [f"{depth}%" for depth in depths])
    label = "length, tokens"
    if 0 < (within := sum(length <= window for length in lengths)) < len(lengths):
        axes.axvline(within - 0.5, color="red", linewidth=3)
        label += " (the window ends at the red line)"
    axes.set(title=trials[0].task, xlabel=label, ylabel="depth of the needle", facecolor="0.85")


def _curve(sides: dict[str, list[Trial]], axes: "Axes") -> None:
    for side, trials in sides.items():
        if depths := sorted({trial.depth for trial in trials}):
            shares = [_accuracy(t for t in trials if t.depth == depth) for depth in depths]
            axes.plot(depths, shares, "o-", label=f"{side} ({len(trials):,} questions)")
    axes.set(title="Lost in the middle", ylabel="correct, %", ylim=(-5, 105))
    axes.set(xlabel="depth of the needle, % from the start")
    axes.legend()
