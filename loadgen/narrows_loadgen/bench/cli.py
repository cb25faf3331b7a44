"""`narrows bench`."""

import json
import os
import platform
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import click

from narrows_loadgen.scratch import scratch_folder


@click.group("bench")
def command() -> None:
    """Measure narrows beside its peers, on this machine."""


@command.command()
@click.option(
    "--rows",
    type=click.IntRange(1, 20_000_000),
    default=2_000_000,
    show_default=True,
    help="Rows to write, rounded up to whole requests. Each takes 190 bytes of memory.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
def ingest(rows: int, as_json: bool) -> None:
    """Line-protocol ingest per CPU-second, beside VictoriaMetrics.

    Data goes to a temporary folder. Set TMPDIR to choose the disk.
    """
    from narrows_loadgen.bench import engines
    from narrows_loadgen.bench.ingest import measure, plant_load

    load = plant_load(rows)
    with scratch_folder("narrows-bench-") as folder:
        servers = [engines.narrows(folder / "narrows")]
        if program := engines.find_victoria_metrics():
            servers.append(engines.victoria_metrics(folder / "victoria-metrics", program))
        else:
            click.echo("victoria-metrics is not on the PATH: measuring narrows alone.", err=True)
        results = []
        for server in servers:
            with server as engine:
                click.echo(f"Writing {load.rows:,} rows to {engine.name}...", err=True)
                results.append(measure(engine, load))

    ours, *peers = (result.values_per_cpu_s for result in results)
    report = {
        "machine": _machine(),
        "rows": load.rows,
        "results": [asdict(result) for result in results],
        "ratio": round(ours / peers[0], 2) if peers else None,
    }
    click.echo(json.dumps(report, indent=2) if as_json else _text(report))


@command.command()
@click.option(
    "--idle-minutes",
    type=click.IntRange(1, 1440),
    default=2,
    show_default=True,
    help="How long to watch an idle link.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
def link(idle_minutes: int, as_json: bool) -> None:
    """Priority, a half-open link, an idle day and a budget, over TLS and an emulated WAN."""
    from narrows_loadgen.bench.link import greed, half_open, idle, priority

    click.echo(f"Measuring for {idle_minutes} minutes or a little more...", err=True)
    with scratch_folder("narrows-bench-") as folder, ThreadPoolExecutor() as pool:
        # These two only wait, so they can share the machine with the others.
        idling = pool.submit(idle, folder / "idle", idle_minutes)
        stranded = pool.submit(half_open, folder / "half-open")
        parts = {"greed": greed(folder / "greed"), "priority": priority(folder / "priority")}
        parts |= {"half_open": stranded.result(), "idle": idling.result()}
    if as_json:
        click.echo(json.dumps({"machine": _machine(), **parts}, indent=2))
        return
    click.echo(_machine())
    for part, figures in parts.items():
        for name, value in figures.items():
            click.echo(f"{part:<11}{name:<28}{value:>8.2f}")


def _machine() -> str:
    processor = platform.machine()
    with suppress(OSError):
        if model := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            processor = model[1]
    libraries = ", ".join(f"{name} {version(name)}" for name in ("pyarrow", "numpy", "duckdb"))
    return f"{processor}, {os.cpu_count()} cores, Python {platform.python_version()}, {libraries}"


def _text(report: dict[str, Any]) -> str:
    row = "{:<24}{:>8}{:>15}{:>8}{:>8}{:>16}{:>13}".format
    heads = "Durable", "Values stored", "CPU s", "Wall s", "M values/CPU s", "Peak PSS MB"
    lines = ["", report["machine"], "", row("Engine", *heads)]
    for result in report["results"]:
        cells = (
            f"{result['engine']} {result['version']}",
            "yes" if result["durable"] else "no",
            f"{result['stored_values']:,}",
            f"{result['cpu_s']:.2f}",
            f"{result['wall_s']:.2f}",
            f"{result['values_per_cpu_s'] / 1e6:.2f}",
            f"{result['peak_pss_bytes'] / 1e6:.0f}",
        )
        lines.append(row(*cells))
    if report["ratio"]:
        lines += ["", f"Per CPU-second, narrows ingests {report['ratio']} times as many values."]
    return "\n".join(lines)
