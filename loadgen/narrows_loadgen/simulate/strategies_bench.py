"""`narrows bench strategies`."""

import json
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

import click

from narrows.cli import terminal

if TYPE_CHECKING:
    from narrows.algorithms.replication.history import Read

COST_FACTORS = [tenths / 10 for tenths in range(1, 11)]


def measure(
    traces: Sequence[Sequence[Sequence["Read"]]], strategies: Collection[str]
) -> dict[str, Any]:
    """Cost over the optimum, averaged over the cost factors. The first window only trains."""
    from narrows_loadgen.simulate.replication import simulate

    each: dict[str, list[float]] = {name: [] for name in strategies}
    fallbacks: Counter[str] = Counter()
    for seed, windows in enumerate(traces):
        outcomes = [
            simulate(windows, cost_factor=factor, warm_up=1, seed=seed, strategies=strategies)
            for factor in COST_FACTORS
        ]
        for name, ratios in each.items():
            ratios.append(fmean(outcome.ratio(name) or 1 for outcome in outcomes))
        for outcome in outcomes:
            fallbacks.update({name: faults.total() for name, faults in outcome.fallbacks.items()})
    return {
        "ratios": {name: fmean(ratios) for name, ratios in each.items()},
        "ratios_by_trace": each,
        "windows": len(COST_FACTORS) * sum(len(windows) - 1 for windows in traces),
        "fallback_windows": fallbacks,
    }


@click.command("strategies")
@click.option(
    "--seeds",
    type=click.IntRange(1, 100),
    default=5,
    show_default=True,
    help="How many plants to generate.",
)
@click.option(
    "--public-data",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Also run the cloudPhysics and Facebook traces, from access-traces/ in this folder.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
def command(seeds: int, public_data: Path | None, as_json: bool) -> None:
    """Each replication strategy's bytes over the offline optimum's."""
    from narrows_loadgen.simulate.plant_reads import plant_windows
    from narrows_loadgen.simulate.public_reads import cloud_physics_windows, facebook_windows
    from narrows_loadgen.simulate.replication import OPTIMAL_THRESHOLD, STRATEGIES

    workloads = {"plant": [plant_windows(seed) for seed in range(seeds)]}
    if public_data:
        workloads["cloudPhysics"] = [cloud_physics_windows(public_data)]
        workloads["cloudPhysics by time"] = [cloud_physics_windows(public_data, by_time=True)]
        workloads["Facebook"] = [facebook_windows(public_data)]
    report = {}
    for name, traces in workloads.items():
        click.echo(f"Simulating {name}...", err=True)
        report[name] = measure(traces, [*STRATEGIES, OPTIMAL_THRESHOLD])
    if as_json:
        click.echo(json.dumps(report, indent=2))
        return
    rows = [
        [strategy, *(f"{part['ratios'][strategy]:.2f}" for part in report.values())]
        for strategy in report["plant"]["ratios"]
    ]
    terminal.console().print(terminal.table(["Strategy"], list(report), rows))
    for name, part in report.items():
        for strategy, count in part["fallback_windows"].items():
            click.echo(
                f"On {name}, {strategy} had no model and was ski-rental "
                f"in {count} of {part['windows']} windows."
            )
