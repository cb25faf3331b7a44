"""`narrows simulate`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

from narrows.cli import options, terminal
from narrows.model.errors import BadInput
from narrows.model.replication import DEFAULT_THRESHOLD
from narrows.model.wording import counted
from narrows_loadgen.simulate import flags, shedding
from narrows_loadgen.simulate.gossip import cli as gossip
from narrows_loadgen.simulate.plots import Panel, bar, check_plot_file, save_bars
from narrows_loadgen.simulate.provisioning import cli as provisioning
from narrows_loadgen.simulate.topk import cli as topk

if TYPE_CHECKING:
    from narrows_loadgen.simulate.replication import Outcome


@click.group("simulate")
def command() -> None:
    """Ask what an algorithm would have cost, without a site."""


command.add_command(gossip.command)
command.add_command(provisioning.command)
command.add_command(shedding.command)
command.add_command(topk.command)


@command.command()
@click.option(
    "--trace",
    type=click.Path(dir_okay=False, path_type=Path),
    required=True,
    help="CSV with time,stream,partition,partition_bytes,result_bytes. May be gzipped.",
)
@click.option(
    "--cost-factor",
    type=flags.Number(0, 1e6, min_open=True),
    default=1.0,
    show_default=True,
    help="A copy costs this times partition_bytes.",
)
@click.option(
    "--window",
    type=flags.Number(1e-6, 1e12),
    metavar="SECONDS",
    help="Learn, and start again with nothing copied, at each multiple of this. "
    "Without it the trace is one window.",
)
@click.option(
    "--warm-up",
    type=click.IntRange(0),
    default=0,
    metavar="WINDOWS",
    help="Learn from so many windows first, and leave them out of the totals.",
)
@click.option(
    "--threshold",
    type=flags.Number(0, 1e6, min_open=True),
    default=DEFAULT_THRESHOLD,
    show_default=True,
    help="Of the strategy `threshold`.",
)
@click.option("--seed", default=0, show_default=True, help="For `randomized`, and for training.")
@click.option(
    "--encoding",
    callback=options.an_encoding,
    default="utf-8",
    show_default=True,
    help="The trace's.",
)
@flags.plot
@flags.as_json
def replication(
    trace: Path,
    cost_factor: float,
    window: float | None,
    warm_up: int,
    threshold: float,
    seed: int,
    encoding: str,
    plot: Path | None,
    as_json: bool,
) -> None:
    """The bytes that each replication strategy would have sent for a trace of reads."""
    from narrows_loadgen.simulate.replication import simulate
    from narrows_loadgen.simulate.trace import in_windows, read_trace

    if plot:
        check_plot_file(plot)
    windows = in_windows(read_trace(trace, encoding), window)
    if warm_up >= len(windows):
        raise BadInput(
            f"--warm-up {warm_up} leaves nothing of the trace's {counted(len(windows), 'window')}. "
            "Lower it, or give a shorter --window."
        )
    outcome = simulate(
        windows, cost_factor=cost_factor, warm_up=warm_up, threshold=threshold, seed=seed
    )
    scored = windows[warm_up:]
    reads = sum(map(len, scored))
    title = f"{counted(reads, 'read')} in {counted(len(scored), 'window')}"
    title += f", at cost factor {cost_factor:g}"
    if plot:
        save_bars(plot, {title: [Panel("Bytes on the link", _ranked(outcome))]})
    if as_json:
        report = {
            "bytes": {name: _rounded(total) for name, total in outcome.bytes.items()},
            "reads": reads,
            "windows": len(scored),
            "fallbacks": outcome.fallbacks,
        }
        click.echo(json.dumps(report, indent=2))
    else:
        _show(outcome, title, taught=len(windows) > 1)


def _show(outcome: "Outcome", title: str, *, taught: bool) -> None:
    console = terminal.console()
    longest = max(outcome.bytes.values())
    places = 0 if longest >= 1000 else 3
    table = terminal.table(["Strategy"], ["Bytes", "Over optimal"], [])
    table.add_column(no_wrap=True, overflow="crop")
    for name, total in _ranked(outcome).items():
        ratio = outcome.ratio(name)
        figures = f"{total:,.{places}f}", f"{ratio:.2f}" if ratio else "-"
        table.add_row(name, *figures, bar(total, longest, console.encoding))
    notes = []
    if not taught:
        notes.append("In one window, the strategies that learn are ski-rental. See --window.")
    for name, faults in outcome.fallbacks.items():
        notes += [
            f"{name} fell back to ski-rental in {counted(count, 'window')}, because {fault}."
            for fault, count in faults.items()
        ]
    console.print(title, "", table, *map(terminal.plain, notes and ["", *notes]), sep="\n")


def _ranked(outcome: "Outcome") -> dict[str, float]:
    order = sorted(outcome.bytes, key=lambda s: (_rounded(outcome.bytes[s]), "optimal" not in s))
    return {name: outcome.bytes[name] for name in order}


def _rounded(total: float) -> float:
    """Whole where it is whole, and otherwise without the noise of binary fractions."""
    short = float(total) if total == int(total) else float(f"{total:.14g}")
    return int(short) if short.is_integer() else short
