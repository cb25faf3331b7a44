"""`narrows replication`."""

from typing import Any
from urllib.parse import urlencode

import click
import orjson
from rich.filesize import decimal

from narrows.cli import options, terminal
from narrows.client import Client
from narrows.model.wording import counted

_stream = click.option("--stream", help="Only this stream.")
_site = click.option("--site", help="Only what comes through this direct child.")


@click.group("replication")
def command() -> None:
    """Explain what a site copies from below, and export its trace."""


@command.command()
@_stream
@_site
@click.option(
    "--limit", type=click.IntRange(0, 10_000), default=20, show_default=True, help="Copies shown."
)
@options.as_json
@options.at_a_site
def explain(stream: str | None, site: str | None, limit: int, as_json: bool, **at: Any) -> None:
    """Show the thresholds in force, and what the latest copies have cost and saved."""
    with Client(**at) as client:
        query = _query(stream=stream, site=site, limit=limit)
        answer = client._request("GET", f"/v1/replication/decisions?{query}").json()
    if as_json:
        click.echo(orjson.dumps(answer, option=orjson.OPT_INDENT_2))
        return
    console, streams = terminal.console(), answer["streams"]
    words, figures = (
        ["Site", "Stream", "Strategy"],
        ["Threshold", "Pins", "Copies", "Cost", "Saved"],
    )
    table = terminal.table(words, figures, map(_standing, streams))
    console.print(table if streams else "No site below has such a stream.")
    for child, note in {(one["site"], note): None for one in streams for note in one["notes"]}:
        console.print(terminal.plain(f"{child}: {note}"))
    for copy in answer["copies"]:
        console.print()
        for line in _story(copy):
            console.print(terminal.plain(line))


@command.command()
@_stream
@_site
@options.at_a_site
def trace(stream: str | None, site: str | None, **at: Any) -> None:
    """Print the latest reads as CSV, for `narrows simulate replication`."""
    with Client(**at) as client, click.open_file("-", "wb") as out:
        path = f"/v1/replication/trace?{_query(stream=stream, site=site)}"
        client._download(path, out)  # type: ignore[arg-type]


def _query(**members: str | int | None) -> str:
    return urlencode({k: v for k, v in members.items() if v is not None}, errors="surrogatepass")


def _standing(one: dict[str, Any]) -> list[str]:
    return [
        *(one[name] for name in ("site", "stream", "strategy")),
        "none" if one["threshold"] is None else f"{one['threshold']:.3g}",
        *(f"{one[name]:,}" for name in ("pins", "copies")),
        *(decimal(one[name]) for name in ("copy_bytes", "saved_bytes")),
    ]


def _story(copy: dict[str, Any]) -> list[str]:
    commits = ", ".join(f"{a}-{b}" if a < b else str(a) for a, b in copy["seq"])
    fields = "their rollup" if copy["rollup"] else ", ".join(copy["fields"]) or "time and tags"
    return [
        f"{copy['time']}  {copy['stream']} of {copy['origin']}, commits {commits}: {fields}",
        f"  {copy['reason']}",
        f"  It cost {decimal(copy['copy_bytes'])}, has saved {decimal(copy['saved_bytes'])} in "
        f"{counted(copy['reads'], 'read')}, and is {copy['state']}.",
    ]
