"""`narrows operators`."""

from typing import Any

import click
from pydantic import ValidationError

from narrows.cli import options, terminal
from narrows.client import Client
from narrows.model.errors import NotFound
from narrows.model.operators import OPERATORS_PATH, OperatorInfo, Operators

_HEADINGS = ["Operator", "Version", "From", "Input", "Output", "Summary"]


@click.command("operators")
@options.at_a_site
@options.as_json
def command(as_json: bool, **at: Any) -> None:
    """List the operators that a site's pipelines can use, from packages and container images."""
    with Client(**at) as client:
        try:
            listing = Operators.model_validate_json(client._request("GET", OPERATORS_PATH).content)
        except (NotFound, ValidationError):
            raise NotFound(
                "No analytics service answers at this URL. Give the --url of a site that runs one."
            ) from None
    if as_json:
        click.echo(listing.model_dump_json(indent=2))
        return
    table = terminal.table(_HEADINGS, [], map(_row, listing.operators))
    errors = [f"{one.name}: {one.error}" for one in listing.operators if one.error]
    notes = errors + listing.problems
    terminal.console().print(table, *map(terminal.plain, notes and ["", *notes]), sep="\n")


def _row(one: OperatorInfo) -> list[str]:
    known = ", ".join(one.input_format) or "any", one.output_format or "-", one.summary
    rest = ("-", "-", "Cannot be loaded") if one.error else known
    return [one.name, one.version or "-", f"{one.origin} {one.provider}", *rest]
