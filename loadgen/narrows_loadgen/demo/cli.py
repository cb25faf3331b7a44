"""`narrows demo`."""

import json
import shlex
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import psutil

from narrows.model.errors import NarrowsError
from narrows.model.names import sql_name
from narrows.model.replication import Strategy
from narrows_loadgen.scratch import scratch_folder

if TYPE_CHECKING:
    from narrows_loadgen.demo.run import Outcome, Run
    from narrows_loadgen.demo.workload import Workload

# The default comes last, so that it is the one that --keep leaves running.
_STRATEGIES: tuple[Strategy, ...] = ("ship-only", "replicate-all", "learned")
# With less free memory than this, the three fleets take turns.
_SIDE_BY_SIDE_BYTES = 4 * 2**30


@click.command("demo")
@click.option(
    "--replay",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="DIR",
    help="Spread the files in DIR over the plants, in place of simulated machines.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
@click.option("--keep", is_flag=True, help="Keep the sites and their console up until Ctrl-C.")
def command(replay: Path | None, as_json: bool, keep: bool) -> None:
    """Run a cloud and three plants, and count the bytes on their links.

    The same writes and queries run under each replication strategy, on real processes. Every answer
    is checked against one DuckDB that holds all rows.
    """
    from narrows_loadgen.demo.oracle import Oracle
    from narrows_loadgen.demo.run import Run
    from narrows_loadgen.fleet import Fleet

    started = time.monotonic()
    workload = _workload(replay)
    oracle = Oracle(workload)
    outcomes: dict[Strategy, Outcome] = {}
    with (
        scratch_folder("narrows-demo-") as folder,
        ThreadPoolExecutor(1 + len(_STRATEGIES)) as background,
        ExitStack() as running,
    ):
        forwarding = background.submit(workload.forwarding_bytes)
        roomy = psutil.virtual_memory().available >= _SIDE_BY_SIDE_BYTES
        for turn in [_STRATEGIES] if roomy else [(one,) for one in _STRATEGIES]:
            running.close()
            _say(f"Running a cloud and three plants under {', '.join(turn)}...")
            fleets = {one: running.enter_context(Fleet(folder / one)) for one in turn}
            runs = {one: Run(fleet, one) for one, fleet in fleets.items()}
            played = {one: background.submit(r.play, workload, oracle) for one, r in runs.items()}
            outcomes |= {one: outcome.result() for one, outcome in played.items()}
        for baseline in turn[:-1]:
            fleets[baseline].close()

        report = _report(workload, forwarding.result(), outcomes)
        report["elapsed_s"] = round(time.monotonic() - started, 1)
        click.echo(json.dumps(report, indent=2) if as_json else _text(report))
        if keep:
            _keep(runs[turn[-1]], workload)
    if wrong := [f"{name}: {fault}" for name, o in outcomes.items() for fault in o.wrong_answers]:
        raise NarrowsError("Some answers differ from DuckDB's.\n" + "\n".join(wrong))


def _workload(replay: Path | None) -> "Workload":
    if replay is None:
        from narrows_loadgen.demo.simulated import simulated_workload

        return simulated_workload()

    from narrows_loadgen.demo.replay import replayed_workload

    workload = replayed_workload(replay)
    for reason in workload.skipped:
        _say(f"Left out {reason}")
    if workload.skipped:
        _say("A file that needs flags can be loaded with `narrows import`, after --keep.")
    return workload


def _report(
    workload: "Workload", forwarding_bytes: int, outcomes: "dict[Strategy, Outcome]"
) -> dict[str, Any]:
    return {
        "streams": workload.streams,
        "analysed_stream": workload.analysed,
        "dashboard_stream": workload.watched,
        "rows": sum(write.table.num_rows for write in workload.writes()),
        "rounds": len(workload.rounds),
        "skipped_files": workload.skipped,
        "forwarding_bytes": forwarding_bytes,
        "strategies": {strategy: asdict(outcome) for strategy, outcome in outcomes.items()},
    }


def _text(report: dict[str, Any]) -> str:
    outcomes, forwarding = report["strategies"], report["forwarding_bytes"]
    row = "{:<34}{:>14}{:>14}{:>16}".format
    lines = [
        "",
        f"{report['rows']:,} rows in {len(report['streams'])} streams reached three plants in "
        f"{report['rounds']} rounds.",
        f"After each round an analyst read {report['analysed_stream']} raw, and a dashboard read "
        f"{report['dashboard_stream']}.",
        "",
        row("Bytes on the links", "On the socket", "On the meter", "Of forwarding"),
        row("Forwarding gzipped line protocol", f"{forwarding:,}", "", "100.0%"),
    ]
    for strategy, outcome in outcomes.items():
        socket, meter = outcome["socket_bytes"], outcome["meter_bytes"]
        label = f"{strategy} (the default)" if strategy == _STRATEGIES[-1] else strategy
        share = f"{socket / forwarding:.1%}" if forwarding else ""
        lines.append(row(label, f"{socket:,}", f"{meter:,}", share))
    answers = sum(outcome["answers"] for outcome in outcomes.values())
    right = answers - sum(len(outcome["wrong_answers"]) for outcome in outcomes.values())
    copied = outcomes[_STRATEGIES[-1]]["replicated_rows"]
    copies = ", ".join(f"{rows:,} rows of {stream}" for stream, rows in copied.items())
    lines += [
        "",
        f"{_STRATEGIES[-1]} copied {copies or 'no rows'} to the cloud.",
        f"{right} of {answers} answers equal those of one DuckDB that holds every row.",
        f"This took {report['elapsed_s']:.0f} s.",
    ]
    return "\n".join(lines)


def _keep(run: "Run", workload: "Workload") -> None:
    from narrows.runtime.browsers import CONSOLE_PAGE
    from narrows_loadgen.demo.afterwards import Afterwards

    program = (
        [sys.argv[0]] if Path(sys.argv[0]).stem == "narrows" else [sys.executable, "-m", "narrows"]
    )
    sql = f"SELECT _site, count(*) FROM {sql_name(workload.watched)} GROUP BY _site"
    afterwards = Afterwards(run.cloud, run.plants, workload.streams)
    with suppress(KeyboardInterrupt), afterwards.installed():
        _say("\nThe sites are running, until Ctrl-C stops them and removes their data:")
        for site in [run.cloud, *run.plants]:
            _say(f"  {site.name:<8} {site.url}")
        _say(f"Simulated ovens now write to the stream {afterwards.stream} at each of them.")
        _say("Try, in another terminal:")
        for words in (["status"], ["query", sql], ["query", f"EXPLAIN {sql}"]):
            _say(f"  {shlex.join([*program, *words, '--url', run.cloud.url])}")
        _say(f"\nThe console is at {run.cloud.url}{CONSOLE_PAGE}")
        afterwards.run()


def _say(text: str) -> None:
    click.echo(text, err=True)
