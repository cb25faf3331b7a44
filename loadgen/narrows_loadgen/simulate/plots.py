"""Plots, in the terminal and in files."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from math import isnan
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from narrows.model.errors import BadInput

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_WIDTH = 36


class Panel(NamedTuple):
    axis: str
    values: Mapping[str, float]
    log: bool = False


def bar(value: float, longest: float, encoding: str) -> str:
    """Anything more than nothing gets at least one mark."""
    mark = "█" if encoding.startswith("utf") else "#"
    return mark * max(1, round(_WIDTH * value / longest)) if value else ""


def check_plot_file(path: Path) -> None:
    """Refuse before the work what `save` could not do after it."""
    if path.suffix.lower() not in (".png", ".svg"):
        raise BadInput("A plot is PNG or SVG. End the file's name in .png or .svg.")
    if not find_spec("matplotlib"):
        raise BadInput("A plot file needs matplotlib: pip install 'narrows[plots]'")


def save_bars(path: Path, rows: Mapping[str, Sequence[Panel]]) -> None:
    """By its title, each row has panels with the same labels."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    first, short = next(iter(rows.values())), EngFormatter(places=1)
    size = 6 + 2 * len(first), len(rows) * (1.2 + 0.3 * len(first[0].values))
    figure = Figure(figsize=size, layout="constrained")
    strips = figure.subfigures(len(rows), squeeze=False)[:, 0]
    for strip, (title, panels) in zip(strips, rows.items(), strict=True):
        strip.suptitle(title)
        every = strip.subplots(1, len(panels), sharey=True, squeeze=False)[0]
        every[0].invert_yaxis()
        for axes, (axis, values, log) in zip(every, panels, strict=True):
            bars = axes.barh(list(values), list(values.values()), log=log)
            is_large = max(values.values()) >= 1000
            axes.bar_label(bars, fmt=short if is_large else "{:.3g}", padding=3)
            if is_large:
                axes.xaxis.set_major_formatter(EngFormatter())
            axes.tick_params(which="minor", labelbottom=False)
            axes.margins(x=0.12 * len(panels))
            axes.set(xlabel=axis, xlim=(None if log else 0, None))
    save(figure, path)


def sparkline(values: Sequence[float], highest: float, encoding: str) -> str:
    """A blank stands for NaN."""
    marks = "▁▂▃▄▅▆▇█" if encoding.startswith("utf") else "_.-=+*#@"
    heights = (len(marks) * value / (highest or 1) for value in values)
    return "".join(" " if isnan(one) else marks[min(len(marks) - 1, int(one))] for one in heights)


def save(figure: "Figure", path: Path) -> None:
    try:
        figure.savefig(path, dpi=150)
    except OSError as error:
        raise BadInput(f"The plot cannot be written: {error.strerror or error}.") from None
