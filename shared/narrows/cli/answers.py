"""Asking one query, and printing its answer. No text of the site's can drive the terminal."""

import csv
import io
import json
import re
import sys
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

import click
import httpx
from rich.cells import cell_len

from narrows.client import Client
from narrows.model.errors import NarrowsError
from narrows.model.names import FORMULA, PLAIN_NUMBER, printable
from narrows.model.sources import in_a_sentence
from narrows.model.wording import counted


def ask(client: Client, sql: str, form: str, terms: Mapping[str, Any], *, costs: bool) -> None:
    """`terms` are members of the request."""
    show(client, "/v1/query", {"sql": sql, **terms}, form, costs=costs)


def show(client: Client, path: str, body: Mapping[str, Any], form: str, *, costs: bool) -> None:
    """With `costs`, a last line says what the answer took."""
    accept = "text/csv" if form == "csv" else "application/json"
    response = post(client, path, body, accept)
    if form == "csv":
        print_raw(response.content)
        facts = {
            name: json.loads(response.headers.get(f"narrows-{name.replace('_', '-')}", "null"))
            for name in ("complete_until", "as_of", "sources", "stats")
        }
    else:
        # Parsed as decimals, numbers keep every digit.
        facts = json.loads(response.content, parse_float=Decimal)
        if form == "json":
            print_raw(response.content + b"\n")
        else:
            print_table([column["name"] for column in facts["columns"]], facts["rows"])
    if costs:
        rows = _csv_rows(response.content) if form == "csv" else len(facts["rows"])
        _tell_costs(rows, facts["stats"])
    warn_if_partial(facts.get("complete_until") or {})
    _tell_if_stale(facts.get("as_of"))
    tell_sources(facts.get("sources"))


def post(
    client: Client, path: str, body: Mapping[str, Any], accept: str = "application/json"
) -> httpx.Response:
    try:
        return client._request("POST", path, content=json.dumps(body), headers={"accept": accept})
    except NarrowsError as error:
        detail = error.detail.replace("set allow_partial", "give --allow-partial")
        raise type(error)(_printable_lines(detail), **error.facts) from error


def _printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def print_raw(content: bytes) -> None:
    """A pipe or a file gets the exact bytes."""
    at_terminal = sys.stdout.isatty()
    click.echo(_printable_lines(content.decode()) if at_terminal else content, nl=False)


def _csv_rows(content: bytes) -> int:
    """The line ends outside quotes, but for the header's."""
    return b"".join(content.split(b'"')[::2]).count(b"\n") - 1


def _tell_costs(rows: int, stats: Mapping[str, Any]) -> None:
    took = f"{stats['elapsed_ms']} ms, {stats['link_bytes']:,} bytes on the links"
    click.echo(printable(f"{counted(rows, 'row')} in {took}"), err=True)


def print_csv(names: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """As a site writes it: text that a spreadsheet would run gets an apostrophe."""

    def cell(value: Any) -> Any:
        if isinstance(value, bool):
            return str(value).lower()
        runs = isinstance(value, str) and re.match(FORMULA, value)
        return f"'{value}" if runs and not re.fullmatch(PLAIN_NUMBER, value) else value

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(cell, row) for row in (names, *rows))
    print_raw(text.getvalue().encode())


def print_table(names: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    columns = []
    for number, name in enumerate(names):
        values = [row[number] for row in rows]
        cells = [printable(name), *map(_cell, values)]
        width = max(map(cell_len, cells))
        right = any(type(value) in (int, Decimal) for value in values)
        cells.insert(1, "-" * width)
        pads = (" " * (width - cell_len(cell)) for cell in cells)
        columns.append([p + c if right else c + p for c, p in zip(cells, pads, strict=True)])
    click.echo("\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True)))


def _cell(value: Any) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, str | Decimal):
        return printable(str(value))
    return printable(json.dumps(value, default=float, ensure_ascii=False))


def warn_if_partial(complete_until: dict[str, str | None]) -> None:
    for site, until in complete_until.items():
        held = f"Its rows are complete up to {until}." if until else "Its rows may all be missing."
        click.echo(
            printable(f"Partial answer: {site} is out of reach, or past a budget. {held}"), err=True
        )


def tell_sources(sources: Sequence[Mapping[str, Any]] | None) -> None:
    for one in sources or ():
        if one["use"] != "exact":
            click.echo(printable(in_a_sentence(one)), err=True)


def _tell_if_stale(as_of: str | None) -> None:
    if as_of:
        click.echo(printable(f"From replicas, as of {as_of}."), err=True)
