"""`narrows simulate gossip`."""

import json
import sys
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

from narrows.cli import terminal
from narrows.model.errors import BadInput
from narrows.model.gossip import MAX_GOSSIPING_SITES, Strategy
from narrows.runtime.heap import lasting
from narrows_loadgen.simulate import flags
from narrows_loadgen.simulate.plots import check_plot_file, sparkline

if TYPE_CHECKING:
    from narrows_loadgen.simulate.gossip.run import Epoch

_EPOCHS = click.IntRange(1, 10_000)
_MOST_FILTER_BYTES, _FILTERS = 4 * 2**30, 8
_MARKS = 50
# Epochs, and the period of synchronous changes.
_LENGTHS = {"versions": (100, 50), "bloom": (400, 200)}


def _choice(*names: str) -> click.Choice[str]:
    return click.Choice(names, case_sensitive=False)


@click.command("gossip", context_settings={"show_default": True})
@click.option("--memberships", type=_choice(*_LENGTHS), default="versions")
@click.option(
    "--strategy",
    "strategies",
    type=_choice(*get_args(Strategy)),
    multiple=True,
    default=["exploitation"],
    help="Repeat it for several.",
)
@click.option("--nodes", type=click.IntRange(2, MAX_GOSSIPING_SITES), default=1500)
@click.option("--epochs", type=_EPOCHS, help="By default 100, or 400 for bloom.")
@click.option("--changes", type=_choice("synchronous", "asynchronous"), default="synchronous")
@click.option("--period", type=_EPOCHS, help="Of synchronous changes: 50, or 200 for bloom.")
@click.option(
    "--loss",
    type=flags.Number(0, 0.5),
    default=0.0,
    help="The chance that a message is lost, and also that it comes twice.",
)
@click.option(
    "--churn",
    type=flags.Number(0, 0.5),
    default=0.0,
    help="The share of the nodes that stop. Half of them start again, with no memory.",
)
@click.option("--churn-at", type=_EPOCHS, metavar="EPOCH", help="By default, after half a period.")
@click.option("--bits", type=click.IntRange(8, 20), default=16, help="A filter has 2^BITS places.")
@click.option("--hashes", type=click.IntRange(1, 64), default=24, help="Of a filter.")
@click.option(
    "--samples",
    type=click.IntRange(1, 50),
    help="For bloom, the peers to classify in an epoch. By default, all that the view has had.",
)
@click.option("--seed", type=click.IntRange(0), default=0)
@flags.plot
@flags.as_json
def command(
    memberships: str,
    strategies: tuple[Strategy, ...],
    epochs: int | None,
    period: int | None,
    churn_at: int | None,
    bits: int,
    hashes: int,
    samples: int | None,
    seed: int,
    plot: Path | None,
    as_json: bool,
    **setting: Any,
) -> None:
    """How soon a fleet with no centre knows its aggregates, and with how many messages."""
    from narrows.algorithms.gossip import Pace, Shape
    from narrows_loadgen.simulate.gossip.findings import findings, save_plot
    from narrows_loadgen.simulate.gossip.fleets import BloomFleet, Fleet, VersionedFleet
    from narrows_loadgen.simulate.gossip.run import Scenario, Simulation

    if plot:
        check_plot_file(plot)
    epochs, period = epochs or _LENGTHS[memberships][0], period or _LENGTHS[memberships][1]
    scenario = Scenario(epochs=epochs, period=period, churn_at=churn_at or period // 2, **setting)
    if scenario.churn and scenario.churn_at >= epochs:
        raise BadInput(f"The churn would come at epoch {scenario.churn_at}. Lower --churn-at.")
    if memberships != "bloom" and (samples or (bits, hashes) != Shape()):
        raise BadInput("--bits, --hashes and --samples are for --memberships bloom.")
    if memberships == "bloom" and scenario.nodes * _FILTERS * 2**bits > _MOST_FILTER_BYTES:
        raise BadInput("The filters would take over 4 GiB. Lower --bits or --nodes.")
    title = f"{scenario.nodes:,} nodes with {memberships}, and {scenario.changes} changes"
    runs, report = dict[str, list["Epoch"]](), {}
    for strategy in dict.fromkeys(strategies):
        pace = Pace(strategy, samples=samples)
        fleet: Callable[..., Fleet] = partial(VersionedFleet, pace=pace)
        if memberships == "bloom":
            fleet = partial(BloomFleet, shape=Shape(bits, hashes), pace=pace)
        simulation = Simulation(scenario, fleet, seed)
        stderr = sys.stderr
        hidden = not stderr.isatty()
        with (
            lasting(),
            click.progressbar(
                simulation.run(), epochs, strategy, hidden=hidden, file=stderr
            ) as steps,
        ):
            run = runs[strategy] = list(steps)
        report[strategy] = {
            "findings": list(map(asdict, findings(run))),
            "outcomes": simulation.fleet.outcomes(),
            "epochs": [one._asdict() for one in run],
        }
        del simulation
    if plot:
        save_plot(plot, title, runs)
    if as_json:
        click.echo(json.dumps({"scenario": asdict(scenario), "strategies": report}))
    else:
        _show(title, runs)


def _show(title: str, runs: dict[str, list["Epoch"]]) -> None:
    from narrows_loadgen.simulate.gossip.findings import ACCURATE, findings

    console, spans = terminal.console(), [f"{ACCURATE:.0%}", "Exact", "Silent"]
    table = terminal.table(["Strategy", "After"], [*spans, "Accuracy", "Messages"], [])
    lines = []
    for strategy, run in runs.items():
        for one in findings(run):
            after = (str(n or "-") for n in (one.accurate_after, one.exact_after, one.silent_after))
            figures = f"{one.last_accuracy:.4f}", f"{one.messages:,}"
            table.add_row(strategy, f"{one.event}, at {one.epoch}", *after, *figures)
        shown = run[:: -(-len(run) // _MARKS)]
        accuracy, messages = [e.accuracy["sum"] for e in shown], [e.messages for e in shown]
        lines.append(f"{strategy:<13} accuracy {sparkline(accuracy, 1, console.encoding)}")
        lines.append(f"{'':<13} messages {sparkline(messages, max(messages), console.encoding)}")
    note = f"{', '.join(spans)}: the epochs until that holds, or - if it has not by the next event."
    console.print(title, "", table, "", *map(terminal.plain, [*lines, "", note]), sep="\n")
