"""How a report's plots are drawn. matplotlib loads only when one is."""

import base64
import io
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def drawn(plot: Callable[["Axes"], None]) -> str:
    """A PNG in base64."""
    from matplotlib.figure import Figure

    figure, image = Figure((8, 3.6), layout="constrained"), io.BytesIO()
    plot(figure.subplots())
    figure.savefig(image, format="png", dpi=110)
    return base64.b64encode(image.getvalue()).decode()


def log_scale(axes: "Axes", name: Literal["x", "y"]) -> None:
    """Make an axis logarithmic, with plain numbers as labels. Call it after drawing the data."""
    from matplotlib.ticker import LogLocator

    axes.set(**{f"{name}scale": "log"})
    axis = axes.xaxis if name == "x" else axes.yaxis
    low, high = axis.get_data_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1,)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter("")


def legend_above(axes: "Axes") -> None:
    """Put the legend above the plot, where it hides no data."""
    axes.figure.legend(loc="outside upper center", ncols=3, frameon=False)
