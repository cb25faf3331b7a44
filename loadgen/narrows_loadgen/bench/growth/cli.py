"""`narrows bench growth`."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from narrows.cli import terminal
from narrows_loadgen.bench.machine import this_machine
from narrows_loadgen.scratch import scratch_folder

_USUAL = {
    "rows": 2_000_000,
    "series": 100_000,
    "partitions": 10_000,
    "queries": 50,
    "result": 80_000,
}


@click.command("growth", context_settings={"show_default": True})
@click.option(
    "--only",
    "axes",
    type=click.Choice(list(_USUAL)),
    multiple=True,
    default=list(_USUAL),
    help="Repeat it for several.",
)
@click.option(
    "--scale",
    type=click.FloatRange(0.001, 1),
    default=1.0,
    help="Multiplies every size, for a quicker run.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
def command(axes: tuple[str, ...], scale: float, as_json: bool) -> None:
    """Time and memory at a usual size and at ten times it.

    Data goes to a temporary folder. Set TMPDIR to choose the disk.
    """
    report = {}
    with scratch_folder("narrows-bench-") as folder:
        for axis in axes:
            sizes = [(usual := max(1, round(_USUAL[axis] * scale))), 10 * usual]
            report[axis] = {"sizes": sizes, "figures": list(_compare(folder / axis, axis, sizes))}
    if as_json:
        click.echo(json.dumps({"machine": this_machine(), **report}, indent=2))
    else:
        _show(report)


def _compare(folder: Path, axis: str, sizes: list[int]) -> Iterator[dict[str, Any]]:
    from narrows_loadgen.bench.growth import partitions, queries, rows, series
    from narrows_loadgen.fleet import Fleet

    measure = {
        "rows": rows.measure,
        "series": series.measure,
        "partitions": partitions.measure,
        "queries": queries.at_once,
        "result": queries.large_result,
    }[axis]
    runs = []
    for size in sizes:
        click.echo(f"Measuring {axis} at {size:,}...", err=True)
        with Fleet(folder) as fleet:
            runs.append(list(measure(fleet, size)))
        shutil.rmtree(folder)
    for usual, larger in zip(*runs, strict=True):
        values = [round(usual.value, 2), round(larger.value, 2)]
        yield {"title": usual.title, "values": values, "work": 10 if usual.grows else 1}


def _show(report: dict[str, Any]) -> None:
    def cells(title: str, values: list[float], work: int) -> list[str]:
        usual, larger = values
        shown = (f"{value:,.{0 if value >= 100 else 1}f}" for value in values)
        return [title, *shown, f"{larger / usual:.1f}" if usual else "", str(work)]

    console = terminal.console()
    console.print(this_machine())
    for axis, part in report.items():
        heads = [*(f"{size:,}" for size in part["sizes"]), "Ratio", "Of the work"]
        lines = (cells(**figure) for figure in part["figures"])
        console.print("", terminal.table([axis.capitalize()], heads, lines), sep="\n")
