"""`narrows simulate provisioning`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from narrows.algorithms.provisioning import Thresholds
from narrows.cli import terminal
from narrows_loadgen.simulate import flags
from narrows_loadgen.simulate.plots import Panel, check_plot_file, save_bars
from narrows_loadgen.simulate.provisioning.loads import LOADS, machines_by_minute

if TYPE_CHECKING:
    from narrows_loadgen.simulate.provisioning.comparison import Row

_DAY_MINUTES = 24 * 60
_MINUTES = click.IntRange(1, _DAY_MINUTES)


@click.command("provisioning", context_settings={"show_default": True})
@click.option(
    "--load",
    "loads",
    type=click.Choice(list(LOADS), case_sensitive=False),
    multiple=True,
    default=list(LOADS),
    help="Repeat it for several.",
)
@click.option(
    "--unit",
    "units",
    type=click.IntRange(5, _DAY_MINUTES),
    multiple=True,
    default=[10, 30, 60],
    metavar="MINUTES",
    help="The billing unit. Repeat it for several.",
)
@click.option("--minutes", type=_MINUTES, default=120, help="The length of a run.")
@click.option(
    "--step", type=_MINUTES, default=4, metavar="MINUTES", help="The length of a step of the load."
)
@click.option(
    "--target-cpu",
    type=flags.Number(0.05, Thresholds.busy_cpu),
    default=Thresholds.target_cpu,
    help="A box can spare an instance if the others would be at most this busy.",
)
@click.option(
    "--calm",
    type=flags.Number(0, 86_400),
    default=Thresholds.calm_s,
    metavar="SECONDS",
    help="How long it must have had one to spare.",
)
# These two defaults make the threshold policies cheapest here, where a host takes a minute to boot.
@click.option(
    "--growth",
    type=flags.Number(0, 10),
    default=0.25,
    help="The most that a box grows by at once, as a share of its instances.",
)
@click.option(
    "--drain",
    type=flags.Number(0, 86_400),
    default=600.0,
    metavar="SECONDS",
    help="A backlog that is on course to be gone in this time needs no more instances.",
)
@click.option("--runs", type=click.IntRange(1, 100), default=3, help="Each has the next seed.")
@click.option("--seed", type=click.IntRange(0), default=0)
@flags.plot
@flags.as_json
def command(
    loads: tuple[str, ...],
    units: tuple[int, ...],
    minutes: int,
    step: int,
    target_cpu: float,
    calm: float,
    growth: float,
    drain: float,
    runs: int,
    seed: int,
    plot: Path | None,
    as_json: bool,
) -> None:
    """What fixed and elastic provisioning cost, and how many items each keeps in time."""
    from narrows_loadgen.simulate.provisioning.comparison import compare, savings
    from narrows_loadgen.simulate.provisioning.scenario import Scenario

    if plot:
        check_plot_file(plot)
    thresholds = Thresholds(target_cpu=target_cpu, calm_s=calm, growth=growth, drain_s=drain)
    results = {}
    for load in dict.fromkeys(loads):
        seeded = {n: machines_by_minute(load, minutes, step, n) for n in range(seed, seed + runs)}
        rows = results[load] = compare(Scenario(), seeded, sorted(set(units)), thresholds)
        if not as_json:
            _show(f"{load}: {minutes} min, mean of {runs}", rows, savings(rows))
    if plot:
        save_bars(plot, {load: _panels(rows) for load, rows in results.items()})
    if as_json:
        report = {
            load: {"rows": list(map(asdict, rows)), "savings": savings(rows)}
            for load, rows in results.items()
        }
        click.echo(json.dumps({"minutes": minutes, "runs": runs, "loads": report}, indent=2))
    else:
        terminal.console().print(
            "Hosts is what they cost. 1x, 2x and 5x are the items within so many times the",
            "response time, and each Cost adds the penalty for the others.",
            sep="\n",
        )


def _show(title: str, rows: list["Row"], saved: dict[int, dict[str, dict[int, float]]]) -> None:
    levels = [f"{level}x" for level in rows[0].compliance]
    table = terminal.table(
        ["Unit", "Policy"], ["Hosts", *levels, *(f"Cost {level}" for level in levels)], []
    )
    for row in rows:
        shares = (f"{share:.0%}" for share in row.compliance.values())
        costs = (f"{cost:,.0f}" for cost in row.total_cost.values())
        unit = f"{row.unit_minutes} min"
        table.add_row(unit, row.policy, f"{row.resource_cost:,.0f}", *shares, *costs)
        if row.policy == "billing-unit":
            for name, saving in saved[row.unit_minutes].items():
                changes = (f"{round(-100 * share):+}%" for share in saving.values())
                table.add_row("", f"  vs {name}", "", *[""] * len(levels), *changes)
    terminal.console().print(title, "", table, "", sep="\n")


def _panels(rows: list["Row"]) -> list[Panel]:
    return [
        Panel(
            f"Total cost at {level}x",
            {f"{row.policy}, {row.unit_minutes} min": row.total_cost[level] for row in rows},
        )
        for level in rows[0].total_cost
    ]
