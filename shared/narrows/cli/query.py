"""`narrows query`."""

import json
import sys
from decimal import Decimal
from typing import Any

import click
from rich.cells import cell_len

from narrows.cli import options
from narrows.client import Client
from narrows.model.errors import Unavailable
from narrows.model.names import printable


@click.command("query")
@click.argument("sql")
@options.url
@options.token
@options.ca
@click.option("--format", "form", type=click.Choice(["table", "csv", "json"]), default="table")
@click.option(
    "--allow-partial/--no-allow-partial",
    default=None,
    help="Answer without the sites that are out of reach. Default: as the token says, or not.",
)
@click.option(
    "--max-staleness",
    metavar="SPAN",
    help="Skip a link where replicas were complete this recently, such as 30s or 5m.",
)
@click.option(
    "--max-link-bytes", metavar="SIZE", help="Refuse a query that would draw more, such as 10MB."
)
def command(sql: str, url: str, token: str | None, ca: str | None, form: str, **terms: Any) -> None:
    """Run SQL over a site and every site below it. With - as SQL, read it from standard input."""
    body = {"sql": sys.stdin.read() if sql == "-" else sql, **terms}
    accept = {"accept": "text/csv" if form == "csv" else "application/json"}
    with Client(url, token, ca=ca) as client:
        try:
            response = client._request(
                "POST", "/v1/query", content=json.dumps(body), headers=accept
            )
        except Unavailable as error:
            detail = error.detail.replace("set allow_partial", "give --allow-partial")
            raise type(error)(detail, **error.facts) from error
    if form == "csv":
        click.echo(response.content, nl=False)
        _warn_if_partial(json.loads(response.headers.get("narrows-complete-until", "{}")))
        _tell_if_stale(json.loads(response.headers.get("narrows-as-of", "null")))
        return
    # Parsed as decimals, numbers keep every digit.
    answer = json.loads(response.content, parse_float=Decimal)
    if form == "json":
        click.echo(response.content)
    else:
        _print_table(answer)
    _warn_if_partial(answer.get("complete_until", {}))
    _tell_if_stale(answer.get("as_of"))


def _print_table(answer: dict[str, Any]) -> None:
    rows, stats = answer["rows"], answer["stats"]
    columns = []
    for number, column in enumerate(answer["columns"]):
        values = [row[number] for row in rows]
        cells = [printable(column["name"]), *map(_cell, values)]
        width = max(map(cell_len, cells))
        right = any(type(value) in (int, Decimal) for value in values)
        cells.insert(1, "-" * width)
        pads = (" " * (width - cell_len(cell)) for cell in cells)
        columns.append([p + c if right else c + p for c, p in zip(cells, pads, strict=True)])
    click.echo("\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True)))
    click.echo(
        f"{len(rows):,} row{'s' * (len(rows) != 1)} in {stats['elapsed_ms']} ms, "
        f"{stats['link_bytes']:,} bytes on the links",
        err=True,
    )


def _cell(value: Any) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, str | Decimal):
        return printable(str(value))
    return printable(json.dumps(value, default=float, ensure_ascii=False))


def _warn_if_partial(complete_until: dict[str, str | None]) -> None:
    for site, until in complete_until.items():
        held = f"Its rows are complete up to {until}." if until else "Its rows may all be missing."
        click.echo(
            printable(f"Partial answer: {site} is out of reach, or past a budget. {held}"), err=True
        )


def _tell_if_stale(as_of: str | None) -> None:
    if as_of:
        click.echo(printable(f"From replicas, as of {as_of}."), err=True)
