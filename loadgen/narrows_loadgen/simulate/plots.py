"""Bar plots, in the terminal and in files."""

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

from narrows.model.errors import BadInput

_WIDTH = 36


def bar(value: float, longest: float, encoding: str) -> str:
    """Anything more than nothing gets at least one mark."""
    mark = "█" if encoding.startswith("utf") else "#"
    return mark * max(1, round(_WIDTH * value / longest)) if value else ""


def check_plot_file(path: Path) -> None:
    """Refuse before the work what `save_bars` could not do after it."""
    if path.suffix.lower() not in (".png", ".svg"):
        raise BadInput("A plot is PNG or SVG. End the file's name in .png or .svg.")
    if not find_spec("matplotlib"):
        raise BadInput("A plot file needs matplotlib: pip install 'narrows[plots]'")


def save_bars(path: Path, values: Mapping[str, float], *, axis: str, title: str) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    figure = Figure(figsize=(8, 1.2 + 0.3 * len(values)), layout="constrained")
    axes = figure.subplots()
    short = EngFormatter(places=1)
    axes.bar_label(axes.barh(list(values), list(values.values())), fmt=short, padding=3)
    axes.xaxis.set_major_formatter(EngFormatter())
    axes.invert_yaxis()
    axes.margins(x=0.12)
    axes.set(xlabel=axis, title=title)
    try:
        figure.savefig(path, dpi=150)
    except OSError as error:
        raise BadInput(f"The plot cannot be written: {error.strerror or error}.") from None
