"""`narrows bench sites`."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from narrows_loadgen.bench.machine import this_machine
from narrows_loadgen.scratch import scratch_folder

if TYPE_CHECKING:
    from narrows_loadgen.bench.fan_in.run import Figures


@click.command("sites")
@click.option(
    "--sites",
    "sizes",
    type=click.IntRange(2, 256),
    multiple=True,
    default=(20, 200),
    show_default=True,
    help="Sites that have rows. Each takes about 45 MB. Can be repeated.",
)
@click.option(
    "--middles",
    type=click.IntRange(0, 50),
    default=0,
    show_default=True,
    help="Put this many sites between those and the root.",
)
@click.option(
    "--rest",
    type=click.FloatRange(0.1, 3600),
    default=60,
    show_default=True,
    metavar="SECONDS",
    help="How long to watch the root at rest. Sites report once a minute.",
)
@click.option(
    "--repeats",
    type=click.IntRange(1, 100),
    default=3,
    show_default=True,
    help="How often each query and listing runs.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
def command(sizes: tuple[int, ...], middles: int, rest: float, repeats: int, as_json: bool) -> None:
    """What one parent spends as the sites below it grow in number. Every answer is checked."""
    from narrows_loadgen.bench.fan_in.run import measure

    if middles > min(sizes):
        raise click.UsageError("Give no more --middles than --sites.")
    runs = []
    for sites in sizes:
        click.echo(f"With {sites} sites:", err=True)
        with scratch_folder("narrows-bench-") as folder:
            runs.append(measure(folder, sites, middles, rest, repeats, _tell))
    if as_json:
        report = {"machine": this_machine(), "runs": [asdict(run) for run in runs]}
        click.echo(json.dumps(report, indent=2))
        return
    click.echo(f"{this_machine()}\n")
    for cells in table(runs):
        click.echo(f"| {' | '.join(cells)} |")


def _tell(step: str) -> None:
    click.echo(f"  {step}", err=True)


def table(runs: Sequence["Figures"]) -> Iterator[list[str]]:
    """In Markdown. Growth is of the first figure, from the first size to the last."""

    def row(name: str, first: list[float], more: Sequence[float | None] = ()) -> list[str]:
        growth = f"{first[-1] / first[0]:.1f}" if first[0] else ""
        others = [_rounded(one) for one in more] or [""] * 2 * len(runs)
        return [name, *map(_rounded, first), growth, *others]

    def for_each(heading: str) -> list[str]:
        return [heading.format(run.sites) for run in runs]

    headings = [*for_each("{} sites"), "Growth", *for_each("Wall ms, {}"), *for_each("Bytes, {}")]
    yield ["At the parent; CPU ms unless named", *headings]
    yield ["---", *["---:"] * len(headings)]
    for name in runs[0].levels:
        yield row(name, [run.levels[name] for run in runs])
    for name in runs[0].steps:
        costs = [run.steps[name] for run in runs]
        more = [*(cost.wall_ms for cost in costs), *(cost.bytes for cost in costs)]
        yield row(name, [cost.cpu_ms for cost in costs], more)


def _rounded(figure: float | None) -> str:
    return "" if figure is None else f"{figure:,.{int(figure < 10)}f}"
