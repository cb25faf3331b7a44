"""The command, and what it prints."""

from collections.abc import Mapping
from dataclasses import asdict, astuple
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import click
import orjson

from narrows.cli import terminal
from narrows.model.shedding import Policy
from narrows_loadgen.bench.machine import this_machine
from narrows_loadgen.scratch import scratch_folder
from narrows_loadgen.simulate import flags
from narrows_loadgen.simulate.plots import check_plot_file, sparkline

if TYPE_CHECKING:
    from narrows_loadgen.bench.shedding.word_count import Phases, Trace

_SCENARIOS = "sink", "reduce", "map"
_MARKS = 36


@click.command("shedding")
@click.option(
    "--seconds",
    type=click.IntRange(5, 1200),
    default=120,
    show_default=True,
    help="How long each bottleneck lasts. A scenario takes half as long again.",
)
@click.option(
    "--scenario",
    "scenarios",
    type=click.Choice(_SCENARIOS, case_sensitive=False),
    multiple=True,
    help="The stage with the slow task; all three by default. Can be repeated.",
)
@click.option(
    "--policy",
    "policies",
    type=click.Choice(get_args(Policy), case_sensitive=False),
    multiple=True,
    help="All by default. Can be repeated.",
)
@flags.plot
@flags.as_json
def command(
    seconds: int,
    scenarios: tuple[str, ...],
    policies: tuple[str, ...],
    plot: Path | None,
    as_json: bool,
) -> None:
    """A word count with one slow task, live under each policy of load shedding."""
    from narrows_loadgen.bench.shedding.figures import save_plot, summary
    from narrows_loadgen.bench.shedding.word_count import Phases, run
    from narrows_loadgen.fleet import Fleet

    if plot:
        check_plot_file(plot)
    phases, runs = Phases(seconds // 6 + 1, seconds, seconds // 3 + 1), {}
    with scratch_folder("narrows-bench-") as folder, Fleet(folder) as fleet:
        # The thesis has three machines, so only the slow task is to be a limit.
        site = fleet.start("plant", pipeline_cores=1000)
        for slow in dict.fromkeys(scenarios or _SCENARIOS):
            click.echo(f"Running with a slow {slow} task for {sum(phases)} s...", err=True)
            runs[slow] = run(site, slow, [*dict.fromkeys(policies or get_args(Policy))], phases)
    if as_json:
        found = {
            slow: {p: asdict(summary(t, phases)) | {"seconds": t} for p, t in traces.items()}
            for slow, traces in runs.items()
        }
        report = {"machine": this_machine(), "phases": phases._asdict(), "scenarios": found}
        click.echo(orjson.dumps(report, option=orjson.OPT_SERIALIZE_NUMPY))
    else:
        click.echo(this_machine())
        for slow, traces in runs.items():
            _show(slow, traces, phases)
    if plot:
        save_plot(plot, runs, phases)


def _show(slow: str, traces: Mapping[str, "Trace"], phases: "Phases") -> None:
    from narrows_loadgen.bench.shedding.figures import CURVES, smoothed, summary

    console = terminal.console()
    heads = ["Words/s", "Latency s", "Drops/s", "Wasted s", "Settled s", "Released s"]
    rows = (
        [policy, *("-" if one is None else f"{one:g}" for one in astuple(summary(trace, phases)))]
        for policy, trace in traces.items()
    )
    console.print("", terminal.table([f"Slow {slow}"], heads, rows), sep="\n")
    step = -(-sum(phases) // _MARKS)
    for curve, label in CURVES.items():
        lines = {policy: smoothed(trace, curve, step) for policy, trace in traces.items()}
        highest = max((one for line in lines.values() for one in line if one > 0), default=0)
        console.print(f"\n  {label}, up to {highest:,.4g}")
        for policy, line in lines.items():
            console.print(f"  {policy:<10}{sparkline(line, highest, console.encoding)}")
