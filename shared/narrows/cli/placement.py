"""`narrows placement`."""

import time
from typing import Any
from urllib.parse import quote

import click

from narrows.cli import options, terminal
from narrows.client import Client
from narrows.model.errors import BadInput
from narrows.model.spread import Placement

_HEADINGS = ["Box", "Runs at", "Why"]
_LOOK_EVERY_S = 0.2


@click.command("placement")
@click.argument("pipeline")
@options.at_a_site
@click.option(
    "--wait",
    type=click.FloatRange(0),
    default=30,
    show_default=True,
    help="Seconds to wait while connected sites are taking it on.",
)
@options.as_json
def command(pipeline: str, wait: float, as_json: bool, **at: Any) -> None:
    """Show where the boxes of PIPELINE run, and why. Exits with 1 if it has failed."""
    deadline = time.monotonic() + wait
    with Client(**at) as client:
        while _is_under_way(found := _fetch(client, pipeline)) and time.monotonic() < deadline:
            time.sleep(_LOOK_EVERY_S)
    if as_json:
        click.echo(found.model_dump_json(indent=2))
    else:
        rows = [
            [one.instance, _sites(one.site, one.standby), one.why, f"{one.bytes_per_s:,.1f}"]
            for one in found.boxes
        ]
        table = terminal.table(_HEADINGS, ["B/s"], rows)
        terminal.console().print(table, *map(terminal.plain, ["", *_notes(found)]), sep="\n")
    if found.state in ("failed", "rolled back"):
        raise click.exceptions.Exit(1)


def _fetch(client: Client, pipeline: str) -> Placement:
    path = "/v1/pipelines/" + quote(pipeline, safe="").replace(".", "%2E")
    if "placement" not in (status := client._request("GET", path).json()["status"]):
        raise BadInput(f"{pipeline!r} runs at this site alone, since no box has `at` or `pool`.")
    return Placement.model_validate(status["placement"])


def _is_under_way(found: Placement) -> bool:
    waiting = {site for site, one in found.sites.items() if one.state == "pending"}
    return found.state == "pending" and (not waiting or not waiting <= set(found.lost))


def _sites(site: str, standby: list[str]) -> str:
    return f"{site}, or else {', '.join(standby)}" if standby else site


def _notes(found: Placement) -> list[str]:
    basis = "as measured" if found.measured else "by assumed rates, until they are measured"
    notes = [f"About {found.bytes_per_s:,.1f} B/s on links, {basis}."]
    notes += [
        f"{site} is {one.state}. {one.reason or ''}"
        for site, one in found.sites.items()
        if one.state != "applied"
    ]
    notes += [f"{site} is left out. {reason}" for site, reason in found.left_out.items()]
    notes += [f"Out of reach: {', '.join(found.lost)}."] if found.lost else []
    is_setback = found.state in ("failed", "rolled back")
    return [*notes, f"It is {found.state}. {found.reason if is_setback else ''}".rstrip()]
