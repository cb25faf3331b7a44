"""`narrows summary`."""

from typing import Any

import click
import yaml

from narrows.cli import options
from narrows.cli.answers import show
from narrows.client import Client


def _members(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, Any]:
    members = {}
    for name, has_value, value in (one.partition("=") for one in given):
        try:
            if not has_value:
                raise yaml.YAMLError
            members[name.strip()] = yaml.safe_load(value)
        except yaml.YAMLError:
            raise click.BadParameter("write NAME=VALUE, such as share=0.05 or 'x=[a, b]'") from None
    return members


@click.command("summary")
@click.argument("stream")
@click.argument("form")
@click.argument("columns", nargs=-1, required=True)
@click.option(
    "--set",
    "settings",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_members,
    help="One of the aggregator's settings. Repeatable.",
)
@click.option(
    "--ask",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_members,
    help="A keyword of its query. Repeatable.",
)
@options.where
@options.since
@options.until
@click.option("--minus-where", metavar="SQL", help="Take the difference from these rows.")
@click.option("--minus-from", "minus_since", metavar="TIME", help="Likewise.")
@click.option("--minus-to", "minus_until", metavar="TIME", help="Likewise.")
@options.resolution
@options.max_error
@options.allow_partial
@options.max_link_bytes
@click.option("--format", "output", type=click.Choice(["table", "csv", "json"]), default="table")
@options.at_a_site
def command(url: str, token: str | None, ca: str | None, output: str, **asked: Any) -> None:
    """Ask the aggregator FORM about some COLUMNS, over a site and every site below it."""
    minus = {name: asked.pop(f"minus_{name}") for name in ("where", "since", "until")}
    asked["minus"] = minus if any(minus.values()) else None
    with Client(url, token, ca=ca) as client:
        show(client, "/v1/summaries", asked, output, costs=output == "table")
