"""`narrows bench peers`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from narrows.cli import terminal
from narrows_loadgen.bench.machine import this_machine
from narrows_loadgen.scratch import scratch_folder

if TYPE_CHECKING:
    from narrows_loadgen.bench.peers.targets import Result, Verdict

_PARTS = ("ingest", "queries", "small-writes", "edge")


@click.command("peers", context_settings={"show_default": True})
@click.option(
    "--only",
    "parts",
    type=click.Choice(_PARTS),
    multiple=True,
    default=_PARTS,
    help="Repeat it for several.",
)
@click.option(
    "--rows",
    type=click.IntRange(1, 20_000_000),
    default=2_000_000,
    help="Rounded up to whole requests. Each takes 200 bytes of memory.",
)
@click.option("--runs", type=click.IntRange(1, 1000), default=31, help="Of each query.")
@click.option("--idle", type=click.IntRange(1, 3600), default=60, help="Seconds to watch the edge.")
@click.option(
    "--questdb",
    "jar",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    envvar="QUESTDB_JAR",
    show_envvar=True,
    help="QuestDB's jar.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
def command(
    parts: tuple[str, ...], rows: int, runs: int, idle: int, jar: Path | None, as_json: bool
) -> None:
    """Ingest and queries beside VictoriaMetrics, InfluxDB, QuestDB and a bare DuckDB.

    Data goes to a temporary folder. Set TMPDIR to choose the disk.
    """
    from narrows_loadgen.bench.peers import edge, run, targets

    def say(text: str) -> None:
        click.echo(text, err=True)

    results, at_rest = {}, None
    with scratch_folder("narrows-bench-") as folder:
        if set(parts) != {"edge"}:
            results = run.compare(folder, parts, rows, runs, jar, say)
        if "edge" in parts:
            say(f"Watching an edge site for {idle} s...")
            at_rest = edge.measure(folder / "edge", idle)
    verdicts = list(targets.judge(results, at_rest))
    if as_json:
        report = {"machine": this_machine(), "engines": results, "edge": at_rest}
        click.echo(json.dumps(report | {"targets": verdicts}, indent=2, default=asdict))
    else:
        _show(results, verdicts)


def _show(results: Mapping[str, "Result"], verdicts: Sequence["Verdict"]) -> None:
    def cells(name: str, one: "Result") -> list[str]:
        ingest, small = one.ingest, one.small_writes
        return [
            f"{name} {one.version}",
            {True: "yes", False: "no", None: ""}[one.durable],
            f"{ingest.values_per_cpu_s / 1e6:.2f}" if ingest else "",
            f"{ingest.peak_pss_bytes / 1e6:.0f}" if ingest else "",
            f"{small.writes_per_s:,}" if small else "",
            *([f"{ms:.1f}" for ms in one.query_ms.values()] if one.query_ms else [""] * 3),
        ]

    console = terminal.console()
    console.print(this_machine(), "", sep="\n")
    if results:
        heads = ["M values a CPU-second", "Peak MB", "One-row writes a second"]
        heads += ["An hour, ms", "By minute, ms", "Last value, ms"]
        lines = (cells(*item) for item in results.items())
        console.print(terminal.table(["Engine", "Durable"], heads, lines), "", sep="\n")
    judged = ([v.measure, f"{v.found:g}", v.target, "yes" if v.met else "NO"] for v in verdicts)
    console.print(terminal.table(["narrows"], ["Found", "Target", "Met"], judged))
