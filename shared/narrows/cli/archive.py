"""`narrows archive`."""

from typing import Any

import click
import orjson
from rich.filesize import decimal

from narrows.cli import options, terminal
from narrows.client import Client
from narrows.model.names import printable
from narrows.model.wording import counted

_stream = click.option("--stream", help="Only this stream.")


@click.group("archive")
def command() -> None:
    """Rows that exist only at this site, since their own has lost them or has been retired."""


@command.command("list")
@options.as_json
@options.at_a_site
def list_(as_json: bool, **at: Any) -> None:
    """Show them by site and stream."""
    with Client(**at) as client:
        answer = client._request("GET", "/v1/archives").json()
    if as_json:
        click.echo(orjson.dumps(answer, option=orjson.OPT_INDENT_2))
        return
    entries, console = answer["archives"], terminal.console()
    rows = [
        [
            e["site"],
            e["stream"],
            e["state"],
            f"{e['rows']:,}",
            f"{e['files']:,}",
            decimal(e["bytes"]),
        ]
        for e in entries
    ]
    table = terminal.table(["Site", "Stream", "State"], ["Rows", "Files", "Size"], rows)
    console.print(table if rows else "Nothing is archived.")
    for site, error in {(e["site"], e["error"]): None for e in entries if e["error"]}:
        console.print(terminal.plain(f"Cannot send rows back to {site}. {error}"))


@command.command("send-back")
@click.argument("site")
@_stream
@options.at_a_site
def send_back(site: str, stream: str | None, **at: Any) -> None:
    """Send a site the rows that it has lost. This goes on in the background, at bulk priority."""
    files = _change(at, "POST", "/v1/archives/send-back", site, stream)
    click.echo(printable(f"{files} on the way back to {site}. See `narrows archive list`."))


@command.command()
@click.argument("site")
@_stream
@click.confirmation_option(prompt="This may be the only copy of those rows. Delete them?")
@options.at_a_site
def discard(site: str, stream: str | None, **at: Any) -> None:
    """Delete what is archived of a site, for good."""
    click.echo(f"Deleted {_change(at, 'DELETE', '/v1/archives', site, stream)}.")


def _change(at: dict[str, Any], method: str, path: str, site: str, stream: str | None) -> str:
    params = {"site": site} | ({} if stream is None else {"stream": stream})
    with Client(**at) as client:
        files = client._request(method, path, params=params).json()["files"]
    return counted(files, "file")
