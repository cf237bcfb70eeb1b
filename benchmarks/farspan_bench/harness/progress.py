"""A progress bar on standard error. If that is not a terminal, only the label is printed."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich import progress
from rich.console import Console

Step = TypeVar("Step")


def tracked(steps: Iterable[Step], label: str, total: int) -> Iterator[Step]:
    console = Console(stderr=True)
    if not console.is_terminal:
        console.out(f"{label}: {total:,} to do", highlight=False)
        yield from steps
        return
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
    )
    # Drawing takes time from a server that shares these cores.
    with progress.Progress(*columns, console=console, transient=True, refresh_per_second=1) as bar:
        task = bar.add_task(label, total=total)
        for step in steps:
            yield step
            bar.advance(task)
