"""`narrows query`."""

import sys
from collections.abc import Callable
from functools import partial
from itertools import takewhile
from typing import Any

import click

from narrows.cli import options
from narrows.cli.answers import ask
from narrows.cli.statements import split
from narrows.client import Client
from narrows.model.errors import BadInput, NarrowsError


@click.command("query")
@click.argument("sql", required=False)
@options.url
@options.token
@options.ca
@click.option("--format", "form", type=click.Choice(["table", "csv", "json"]), default="table")
@options.allow_partial
@click.option(
    "--max-staleness",
    metavar="SPAN",
    help="Skip a link where replicas were complete this recently, such as 30s or 5m.",
)
@options.resolution
@options.max_error
@options.max_link_bytes
def command(
    sql: str | None, url: str, token: str | None, ca: str | None, form: str, **terms: Any
) -> None:
    """Run SQL over a site and every site below it.

    Without SQL, open a prompt, or run the statements that are piped in.
    """
    connect = partial(Client, url, token, ca=ca, retry_s=0)
    at_prompt = sql is None and sys.stdin.isatty()
    with connect() as client:
        run = partial(ask, client, form=form, terms=terms, costs=at_prompt or form == "table")
        if at_prompt:
            from narrows.cli.prompt import converse
            from narrows.cli.site_names import SiteNames

            converse(run, SiteNames(connect))
        elif sql is None or sql == "-":
            _run_script(run, sys.stdin.buffer.read())
        else:
            run(sql)


def _run_script(run: Callable[[str], None], script: bytes) -> None:
    try:
        statements = split(script.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise BadInput(f"The SQL is not UTF-8, at byte {error.start}. Save it as UTF-8.") from None
    if not statements:
        raise BadInput("There is no SQL. Give it as an argument, or on standard input.")
    for statement in takewhile(lambda one: not one.leaves, statements):
        try:
            run(statement.sql)
        except NarrowsError as error:
            place = f"In the statement at line {statement.line}: " * (len(statements) > 1)
            raise type(error)(place + error.detail) from error
