"""`narrows delete`."""

from urllib.parse import quote

import click

from narrows.cli import options
from narrows.client import Client
from narrows.model.names import printable

_WITHIN_S = 960


@click.command("delete")
@click.argument("stream")
@options.since
@options.until
@click.option("--site", metavar="NAME", help="A site below, in the place of the one that is asked.")
@click.option("--yes", is_flag=True, help="Do not ask first.")
@options.at_a_site
def command(
    stream: str, url: str, token: str | None, ca: str | None, yes: bool, **chosen: str | None
) -> None:
    """Delete one site's rows in a range of time, or else its stream, and their replicas."""
    given = {name: value for name, value in chosen.items() if value is not None}
    ends = [
        f" {word} {given[end]}"
        for end, word in (("since", "from"), ("until", "before"))
        if end in given
    ]
    what = f"the rows of {stream!r}{''.join(ends)}" if ends else f"the stream {stream!r}"
    what = printable(f"{what} at {given.get('site', url)}")
    if not yes:
        click.confirm(f"Delete {what}, with every replica, for good?", abort=True, err=True)
    with Client(url, token, ca=ca) as client:
        path = f"/v1/streams/{quote(stream, safe='')}"
        client._request("DELETE", path, params=given, timeout=_WITHIN_S)
    click.echo(f"Deleted {what}. Replicas follow as their sites are in touch.")
