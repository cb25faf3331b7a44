"""`narrows lineage`."""

from typing import Any
from urllib.parse import quote

import click
from rich.filesize import decimal

from narrows.cli import options
from narrows.cli.answers import print_raw
from narrows.client import Client
from narrows.model.names import printable
from narrows.model.quantities import in_words
from narrows.model.wording import counted


@click.command("lineage")
@click.argument("stream")
@options.as_json
@options.at_a_site
def command(stream: str, url: str, token: str | None, ca: str | None, as_json: bool) -> None:
    """Each form in which a site has a stream's rows, and the steps that made it."""
    with Client(url, token, ca=ca) as client:
        response = client._request("GET", f"/v1/streams/{quote(stream, safe='')}/lineage")
    if as_json:
        print_raw(response.content + b"\n")
        return
    for entry in response.json()["lineage"]:
        for line in (_heading(entry), *(f"  {_step(step)}" for step in entry["steps"])):
            click.echo(printable(line))


def _heading(entry: dict[str, Any]) -> str:
    if entry["form"] == "remote":
        return f"{entry['site']}: nothing is held here"
    parts = [entry["form"], *(one["form"] for one in entry.get("sketches", ()))]
    parts += [f"{entry['replica']} replica"] if "replica" in entry else []
    unsealed = entry.get("unsealed_rows", 0)
    rows = counted(entry["rows"] + unsealed, "row")
    rows += f" ({unsealed:,} unsealed)" if unsealed else ""
    times = f", {entry['first']} to {entry['last']}" if entry["first"] else ""
    return f"{entry['site']}: {', '.join(parts)}; {rows}, {decimal(entry['bytes'])}{times}"


def _step(step: dict[str, Any]) -> str:
    words = f"{step['step']} {'to' if step['step'] == 'copied' else 'at'} {step['site']}"
    if commits := step.get("commits"):
        words += f", commits {commits[0][0]} to {commits[-1][1]}"
    if "resolution_s" in step:
        words += f", to buckets of {in_words(step['resolution_s'])}"
    if "first" in step:
        words += f", {step['first']} to {step['last']}"
    if "why" in step:
        words += f", by {' and '.join(step['why'])}, last at {step['at']}"
    return words
