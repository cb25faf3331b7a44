"""`narrows topk`."""

import json
from decimal import Decimal
from typing import Any

import click

from narrows.cli import options
from narrows.cli.answers import (
    post,
    print_csv,
    print_raw,
    print_table,
    tell_sources,
    warn_if_partial,
)
from narrows.client import Client
from narrows.model.errors import BadInput
from narrows.model.wording import counted

_FLAGS = {"since": "--from", "until": "--to", "where": "--where", "error_budget": "--error-budget"}


@click.command("topk")
@click.argument("stream")
@click.option(
    "--key", "keys", metavar="COLUMN", multiple=True, required=True, help="Repeat it for several."
)
@click.option("--score", default="count(*)", show_default=True, help="Or 'sum(COLUMN)'.")
@click.option("-k", "--k", type=int, default=10, show_default=True, help="How many keys.")
@options.where
@options.since
@options.until
@click.option(
    "--algorithm",
    metavar="NAME",
    help="certified, which is the default, naive, tput, xput, 1pa, 2pa, 1pa/wc or 2pa/wc.",
)
@click.option("--error-budget", type=float, help="The mean rank error that 1pa and 2pa aim at.")
@options.allow_partial
@options.max_link_bytes
@click.option("--format", "form", type=click.Choice(["table", "csv", "json"]), default="table")
@options.at_a_site
def command(
    url: str, token: str | None, ca: str | None, keys: tuple[str, ...], form: str, **asked: Any
) -> None:
    """The keys with the highest count or sum, over a site and every site below it."""
    with Client(url, token, ca=ca) as client:
        try:
            content = post(
                client, "/v1/topk", {"key": keys[0] if len(keys) == 1 else keys, **asked}
            )
        except BadInput as error:
            raise type(error)(_with_flags(error.detail)) from error
    answer = json.loads(content.content, parse_float=Decimal)
    bounds = [] if answer["exact"] else ["low", "high"]
    names = [*keys, asked["score"], *bounds]
    rows = [
        [*(item["key"] if keys[1:] else [item["key"]]), *map(item.get, ["score", *bounds])]
        for item in answer["items"]
    ]
    if form == "json":
        print_raw(content.content + b"\n")
    elif form == "csv":
        print_csv(names, rows)
    else:
        print_table(names, rows)
    if form == "table" or bounds:
        click.echo(_costs(answer), err=True)
    warn_if_partial(answer.get("complete_until", {}))
    tell_sources(answer.get("sources"))


def _costs(answer: dict[str, Any]) -> str:
    rounds, stats = answer["rounds"], answer["stats"]
    return (
        f"{'Exact' if answer['exact'] else 'Not proven exact'}, in {counted(rounds, 'round')} "
        f"and {stats['elapsed_ms']} ms: {counted(stats['items'], 'item')} and "
        f"{stats['link_bytes']:,} bytes on the links"
    )


def _with_flags(detail: str) -> str:
    for member, flag in _FLAGS.items():
        detail = detail.replace(f"`{member}`", flag).replace(f" {member}: ", f" {flag}: ")
    return detail.partition(" Send {")[0]
