"""`narrows bench`."""

import json
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, astuple
from functools import partial
from pathlib import Path

import click

from narrows_loadgen.bench import gossip
from narrows_loadgen.bench.fan_in import cli as fan_in
from narrows_loadgen.bench.growth import cli as growth
from narrows_loadgen.bench.machine import this_machine
from narrows_loadgen.bench.peers import cli as peers
from narrows_loadgen.bench.placement import cli as placement
from narrows_loadgen.bench.shedding import cli as shedding
from narrows_loadgen.scratch import scratch_folder
from narrows_loadgen.simulate import strategies_bench

_MACHINES = partial(click.option, "--machines", type=click.IntRange(1, 1000), show_default=True)


@click.group("bench", invoke_without_command=True)
@click.pass_context
def command(context: click.Context) -> None:
    """Measure narrows on this machine. Without a command, it runs `peers`."""
    if not context.invoked_subcommand:
        with peers.command.make_context("peers", [], context) as defaults:
            peers.command.invoke(defaults)


command.add_command(fan_in.command)
command.add_command(gossip.command)
command.add_command(growth.command)
command.add_command(peers.command)
command.add_command(placement.command)
command.add_command(shedding.command)
command.add_command(strategies_bench.command)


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
        click.echo(json.dumps({"machine": this_machine(), **parts}, indent=2))
        return
    click.echo(this_machine())
    for part, figures in parts.items():
        for name, value in figures.items():
            click.echo(f"{part:<11}{name:<28}{value:>8.2f}")


@command.command()
@click.option(
    "--files",
    "paths",
    type=click.Path(exists=True, path_type=Path),
    multiple=True,
    help="Also measure this file, or the files in this folder, as one stream. Can be repeated.",
)
@_MACHINES(default=200, help="Machines in the plant's hour.")
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
def encoding(paths: tuple[Path, ...], machines: int, as_json: bool) -> None:
    """Bytes per value on the socket when partitions are copied, checked bit for bit."""
    from narrows_loadgen.bench.encoding import files_sample, measure, plant_sample

    samples = [plant_sample(machines, 60), plant_sample(10, 5), *map(files_sample, paths)]
    with scratch_folder("narrows-bench-") as folder:
        results = measure(folder, samples)
    if as_json:
        click.echo(json.dumps({"results": [asdict(result) for result in results]}, indent=2))
        return
    row = "{:<32}{:>12}{:>15}{:>9}{:>23}".format
    click.echo(row("Rows", "Values", "On the socket", "A value", "Gzipped line protocol"))
    for one in results:
        ours, theirs = (size / one.values for size in (one.socket_bytes, one.forwarding_bytes))
        counts = f"{one.values:,}", f"{one.socket_bytes:,}"
        click.echo(row(one.name, *counts, f"{ours:.3f}", f"{theirs:.3f}"))
    click.echo("Every value arrived bit for bit.")


@command.command()
@click.option(
    "--seconds",
    type=click.IntRange(1, 600),
    default=60,
    show_default=True,
    help="How long to measure. Each second takes 2 MB of memory.",
)
@click.option("--triggers", "count", type=click.IntRange(21, 5000), default=1000, show_default=True)
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
def triggers(seconds: int, count: int, as_json: bool) -> None:
    """From a write to its webhook, beside 100,000 values a second and with the uplink down."""
    from narrows_loadgen.bench.triggers import measure

    click.echo(f"Installing {count:,} triggers, then measuring for {seconds} s...", err=True)
    with scratch_folder("narrows-bench-") as folder:
        figures = measure(folder, seconds, count)
    if as_json:
        click.echo(json.dumps({"machine": this_machine(), **figures}, indent=2))
        return
    click.echo(this_machine())
    for name, value in figures.items():
        click.echo(f"{name:<24}{value:>12,.1f}")


@command.command()
@click.option(
    "--rows",
    type=click.IntRange(1, 200_000_000),
    default=10_000_000,
    show_default=True,
    help="Rows for each stream, rounded up to whole requests.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
def pipelines(rows: int, as_json: bool) -> None:
    """A filter, a map and a keyed tumbling aggregate, in rows per CPU-second."""
    from narrows_loadgen.bench.pipelines import measure

    with scratch_folder("narrows-bench-") as folder:
        results = measure(folder, rows)
    if as_json:
        report = {"machine": this_machine(), "results": [asdict(one) for one in results]}
        click.echo(json.dumps(report, indent=2))
        return
    click.echo(this_machine())
    for one in results:
        click.echo(
            f"{one.identity}, {one.mode}: {one.rows_per_cpu_s:,} rows a CPU-second, "
            f"and a peak of {one.peak_bytes / 1e6:.0f} MB"
        )


@command.command("bytes")
@_MACHINES(default=200, help="Machines in each stream. Each takes 5 MB of memory.")
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
def link_bytes(machines: int, as_json: bool) -> None:
    """What ten streams cost beside forwarding them, and what a dashboard's refresh costs."""
    from narrows_loadgen.bench.savings import dashboard, ten_streams

    sizes = sorted({10, machines})
    with scratch_folder("narrows-bench-") as folder:
        click.echo("Writing and reading ten streams...", err=True)
        streams = [ten_streams(folder, size) for size in sizes]
        click.echo("Refreshing a dashboard...", err=True)
        dashboards = [dashboard(folder, size) for size in sizes]
    if as_json:
        parts = {"ten_streams": map(asdict, streams), "dashboard": map(asdict, dashboards)}
        click.echo(json.dumps(parts, indent=2, default=list))
        return
    row = "{:<28}{:>16}{:>20}{:>20}".format
    click.echo(row("Ten streams", "Forwarding", "On the socket", "Times fewer"))
    for one in streams:
        counts = f"{one.forwarding_bytes:,}", f"{one.socket_bytes:,}"
        ratio = one.forwarding_bytes / one.socket_bytes
        click.echo(row(f"  of {one.machines} machines", *counts, f"{ratio:.0f}"))
    click.echo(row("A dashboard", "First run", "Refresh, unsealed", "Refresh, sealed"))
    for panel in dashboards:
        refreshes = panel.unsealed_bytes, panel.sealed_bytes
        cells = (f"{size:,} ({size / panel.first_bytes:.1%})" for size in refreshes)
        click.echo(row(f"  of {panel.machines} machines", f"{panel.first_bytes:,}", *cells))
    click.echo("Every answer equals that of one DuckDB that holds every row.")


@command.command()
@click.option(
    "--rows",
    type=click.IntRange(10_000, 1_000_000),
    default=100_000,
    show_default=True,
    help="The shortest history. The others are 10 and 100 times as long.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
def questions(rows: int, as_json: bool) -> None:
    """What the latest values, a join to a reference table and energy by shift cost."""
    from narrows_loadgen.bench.questions import Questions
    from narrows_loadgen.fleet import Fleet

    with scratch_folder("narrows-bench-") as folder, Fleet(folder) as fleet:
        asker = Questions(fleet)
        click.echo("Counting bytes...", err=True)
        sizes = {machines: asker.latest_bytes(machines) for machines in (10, 100, 1000)}
        joins = [asker.join(filtered=f, bucketed=b) for b in (False, True) for f in (False, True)]
        energy = asker.energy(10 * rows)
        click.echo(f"Growing a history to {100 * rows:,} rows...", err=True)
        latencies = asker.latest_latency([rows, 10 * rows, 100 * rows])
    if as_json:
        report = {"machine": this_machine(), "latest_bytes": sizes, "latest_latency": latencies}
        click.echo(json.dumps(report | {"joins": joins, "energy": energy}, indent=2, default=vars))
        return

    def table(heads: Sequence[str], lines: Iterable[Sequence[str]]) -> None:
        click.echo()
        for first, *cells in heads, *lines:
            click.echo(f"{first:<30}" + "".join(f"{cell:>17}" for cell in cells))

    click.echo(this_machine())
    table(
        ["The latest values", "On the socket", "A machine"],
        ([f"  of {n:,} machines", f"{size:,}", f"{size / n:.1f}"] for n, size in sizes.items()),
    )
    table(
        ["The latest values, in ms", "Warm", "Restarted", "Scan, warm", "Scan, restarted"],
        ([f"  of {n:,} rows", *(f"{t:.0f}" for t in ms)] for n, *ms in map(astuple, latencies)),
    )
    table(
        ["A mean", "Joined", "By key", "Ratio"],
        (
            [
                f"  of {'one model' if one.filtered else 'all'}{', in buckets' * one.bucketed}",
                f"{one.joined_bytes:,}",
                f"{one.by_key_bytes:,}",
                f"{one.joined_bytes / one.by_key_bytes:.2f}",
            ]
            for one in joins
        ),
    )
    costs = {"  at the site": energy.at_the_site, "  shipping its rows": energy.shipping_rows}
    table(
        [f"Energy from {energy.rows:,} rows", "On the socket", "ms"],
        ([name, f"{cost.socket_bytes:,}", f"{cost.ms:.0f}"] for name, cost in costs.items()),
    )
    click.echo("\nEvery answer equals an independent calculation.")


@command.command()
@click.option(
    "--millions",
    type=click.IntRange(1, 10),
    default=1,
    show_default=True,
    help="Millions of rows in the smaller export. The larger has ten times as many.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
def export(millions: int, as_json: bool) -> None:
    """An export's estimate, its peak memory at two sizes, and a small query beside it."""
    from narrows_loadgen.bench.export import priority, sizes

    with scratch_folder("narrows-bench-") as folder:
        click.echo(f"Exporting {millions} and {10 * millions} million rows...", err=True)
        estimates, memory = sizes(folder / "sizes", millions)
        click.echo("Exporting over a thin link...", err=True)
        thin = priority(folder / "priority")
    if as_json:
        report = {"estimates": estimates, "memory": memory, "priority": thin}
        click.echo(json.dumps({"machine": this_machine(), **report}, indent=2))
        return
    click.echo(this_machine())
    for table in estimates, memory:
        click.echo(f"\n{'':<26}" + "".join(f"{head:>13}" for head in next(iter(table.values()))))
        for name, figures in table.items():
            click.echo(f"{name:<26}" + "".join(f"{one:>13,.0f}" for one in figures.values()))
    click.echo()
    for name, value in thin.items():
        click.echo(f"{name:<26}{value:>13.2f}")


@command.command()
@click.option("--sites", type=click.IntRange(1, 50), default=25, show_default=True)
@click.option(
    "--keys",
    type=click.IntRange(1000, 200_000),
    default=100_000,
    show_default=True,
    help="At each site.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
def topk(sites: int, keys: int, as_json: bool) -> None:
    """The time and bytes of a top 100 over live sites. Each takes 400 MB of memory."""
    from narrows_loadgen.bench.topk import measure
    from narrows_loadgen.fleet import Fleet

    click.echo(f"Starting {sites} sites, and writing {keys:,} keys to each...", err=True)
    with scratch_folder("narrows-bench-") as folder, Fleet(folder) as fleet:
        costs = measure(fleet, sites, keys)
    if as_json:
        click.echo(json.dumps({"machine": this_machine(), "costs": costs}, indent=2, default=vars))
        return
    row = "{:<12}{:>8}{:>14}{:>16}{:>10}".format
    click.echo(
        f"{this_machine()}\n\n{row('', 'Rounds', 'Link bytes', 'On the sockets', 'Seconds')}"
    )
    for name, cost in costs.items():
        sizes = f"{cost.link_bytes:,}", f"{cost.socket_bytes:,}"
        click.echo(row(name, cost.rounds, *sizes, f"{cost.seconds:.1f}"))
    click.echo("\nEvery answer equals that of one DuckDB that holds every row.")


@command.command()
@click.option("--days", type=click.IntRange(1, 3660), default=366, show_default=True)
@_MACHINES(default=10)
@click.option("--step", type=click.IntRange(10, 3600), default=30, help="Seconds between rows.")
@click.option("--quota", type=click.IntRange(16, 4096), default=32, help="In MiB.")
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
def year(days: int, machines: int, step: int, quota: int, as_json: bool) -> None:
    """A year of writes in a fixed quota, and the daily figures that remain."""
    from narrows_loadgen.bench.year import measure
    from narrows_loadgen.fleet import Fleet

    click.echo(f"Writing {days} days...", err=True)
    with scratch_folder("narrows-bench-") as folder, Fleet(folder) as fleet:
        found = measure(fleet, days, machines, step, quota * 2**20)
    if as_json:
        click.echo(json.dumps({"machine": this_machine(), **asdict(found)}, indent=2))
        return
    click.echo(
        f"{this_machine()}\n\n{found.rows:,} rows in {found.seconds:.0f} s, with "
        f"{found.refused_writes} writes put off. The folder peaked at {found.peak_bytes:,} bytes, "
        f"in a quota of {found.quota_bytes:,}.\n"
    )
    for level in found.levels:
        width = f"{level['resolution_s']} s" if level["resolution_s"] else "raw"
        click.echo(f"{width:>8}{level['bytes']:>14,}  {level['first']} to {level['last']}")
    click.echo(f"\nEach day equals that of one DuckDB, asked in {found.query_seconds:.1f} s.")
