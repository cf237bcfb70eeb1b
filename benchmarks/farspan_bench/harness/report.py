"""Writes a benchmark's `results.json` and its self-contained `report.html`."""

import json
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import jinja2
from rich import box
from rich.console import Console
from rich.table import Column
from rich.table import Table as RichTable
from rich.text import Text

from farspan.errors import FarspanError
from farspan_bench.harness import machine
from farspan_bench.harness.plots import drawn

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PAGE = jinja2.Template(
    """<!doctype html><html lang="en"><meta charset="utf-8"><title>{{ title }}</title>
<style>body{font:15px system-ui;max-width:70rem;margin:2rem auto;padding:0 1rem}
table{border-collapse:collapse}td,th{padding:.25rem .7rem;border-bottom:1px solid #ddd;
text-align:right}td:first-child,th:first-child{text-align:left}img{max-width:100%}</style>
<h1>{{ title }}</h1>
{% if stopped %}<p><b>This run is incomplete: {{ stopped }}.</b></p>{% endif %}
<p>{% for key, value in setup.items() %}<b>{{ key }}</b> {{ value }}; {% endfor %}</p>
{% for section, plots in sections %}<h2>{{ section.title }}</h2>
{% if section.rows %}<table><tr>{% for name in section.rows[0] %}<th>{{ name }}{% endfor %}
{% for row in section.rows %}<tr>{% for cell in row.values() %}<td>{{ cell }}{% endfor %}
{% endfor %}</table>{% endif %}
{% for note in section.notes %}<p>{{ note }}</p>{% endfor %}
{% for plot in plots %}<img alt="{{ section.title }}" src="data:image/png;base64,{{ plot }}">
{% endfor %}{% endfor %}</html>""",
    autoescape=True,
)
_URL_PASSWORD = re.compile(r'(?<=://)[^/\s"]*@')
_MOST_CAUSES = 3


@dataclass(frozen=True)
class Section:
    title: str
    rows: Sequence[Mapping[str, str]]
    plots: Sequence[Callable[["Axes"], None]] = ()
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Figure:
    """A headline number, by which servers can be compared."""

    value: float
    unit: str
    more_is_better: bool = False


@dataclass
class Report:
    """Used as a context manager, it is written on exit, even after an error or an interrupt."""

    name: str
    folder: Path
    options: Mapping[str, Any]
    results: list[Any] = field(default_factory=list)
    """The raw samples, as JSON values."""
    sections: list[Section] = field(default_factory=list)
    figures: dict[str, Figure] = field(default_factory=dict)
    extras: dict[str, Any] = field(default_factory=dict)
    """More keys for the top of `results.json`."""
    failed: int = 0
    """The number of requests that failed."""
    stopped: str | None = None
    """Why the run did not reach its end."""

    def __post_init__(self) -> None:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise FarspanError(f"cannot write to {self.folder}: {error.strerror}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error is not None:
            self.stopped = "interrupted" if isinstance(error, KeyboardInterrupt) else str(error)
        self.write()
        print(f"The report is {self.folder / 'report.html'}", file=sys.stderr)

    def failures(self, errors: Iterable[str | None], of: str = "") -> list[str]:
        """Count the requests that have an error. The result is notes on the commonest causes."""
        found = [error for error in errors if error]
        self.failed += len(found)
        kinds = [re.sub(r"\d+", "", error) for error in found]
        return [
            f"{of}{': ' * bool(of)}{count:,} failed, such as {found[kinds.index(kind)]!r}"
            for kind, count in Counter(kinds).most_common(_MOST_CAUSES)
        ]

    def add(self, section: Section) -> None:
        self.sections.append(section)
        if section.rows:
            first, *others = section.rows[0]
            columns = (Column(name, justify="right") for name in others)
            table = RichTable(first, *columns, title=Text(section.title), box=box.SIMPLE_HEAD)
            for row in section.rows:
                table.add_row(*map(Text, row.values()))
            Console(width=None if sys.stdout.isatty() else 160).print(table)
        for note in section.notes:
            print(note)

    def write(self) -> None:
        """The samples go first: a second interrupt may come while the plots are drawn."""
        given = {key: value for key, value in self.options.items() if value not in (None, [], ())}
        setup = {
            "date": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
            "hardware": machine.hardware() + " (the client's)" * ("url" in given),
            **machine.versions(),
            **json.loads(_URL_PASSWORD.sub("", json.dumps(given, default=str))),
        }
        stopped = self.stopped and _URL_PASSWORD.sub("", self.stopped)
        results: dict[str, Any] = {"benchmark": self.name, "setup": setup, "stopped": stopped}
        figures = {name: asdict(figure) for name, figure in self.figures.items()}
        results |= {"failed": self.failed, "figures": figures, **self.extras}
        self._save("results.json", json.dumps(results | {"results": self.results}, default=str))
        sections = [(section, list(map(drawn, section.plots))) for section in self.sections]
        title = f"farspan bench {self.name}"
        self._save(
            "report.html",
            _PAGE.render(title=title, stopped=stopped, setup=setup, sections=sections),
        )

    def _save(self, name: str, text: str) -> None:
        try:
            (self.folder / name).write_text(text, "utf-8", "replace")
        except OSError as error:
            raise FarspanError(f"cannot write {self.folder / name}: {error.strerror}") from None
