"""`narrows bench placement`."""

import json
from dataclasses import asdict
from pathlib import Path

import click

from narrows_loadgen.bench.machine import this_machine
from narrows_loadgen.scratch import scratch_folder


@click.command("placement")
@click.option(
    "--example",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default="examples/equipment",
    show_default=True,
    help="The folder with fleet-oee.yml and products.csv.",
)
@click.option(
    "--seconds",
    type=click.FloatRange(3, 86_400),
    default=120,
    show_default=True,
    help="How long the machines report.",
)
@click.option("--rounds", type=click.IntRange(1, 20), default=5, show_default=True)
@click.option("--only", type=click.Choice(["bytes", "pauses"]), help="Measure just this.")
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
def command(example: Path, seconds: float, rounds: int, only: str | None, as_json: bool) -> None:
    """A pipeline over three plants: its bytes, and its pauses for an update and a lost site."""
    from narrows_loadgen.bench.placement import effectiveness, pauses

    ways = () if only == "pauses" else effectiveness.WAYS
    with scratch_folder("narrows-bench-") as folder:
        traffic = [effectiveness.measure(folder, example, way, seconds) for way in ways]
        paused = None if only == "bytes" else pauses.measure(folder, rounds)
    if as_json:
        report = {"traffic": list(map(asdict, traffic)), "pauses": paused and asdict(paused)}
        click.echo(json.dumps({"machine": this_machine(), **report}, indent=2))
        return
    click.echo(this_machine())
    for one in traffic:
        click.echo(
            f"{one.way}: {one.pipeline_bytes:,} bytes on the arrows for {one.rows:,} rows, and "
            f"{one.link_bytes:,} on the links"
        )
    if paused:
        click.echo(f"Longest pause at rest: {paused.usual_s:.2f} s")
        for what, spans in ("Replacing", paused.replacing_s), ("After a loss", paused.after_loss_s):
            click.echo(f"{what}: {', '.join(f'{span:.2f}' for span in spans)} s")
