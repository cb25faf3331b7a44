"""Options that the commands for a fleet share."""

from collections.abc import Callable

import click

from narrows.cli import options


def at_the_parent(function: Callable[..., None]) -> Callable[..., None]:
    return options.url(options.token(options.ca(function)))


def pairs(_: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    """The callback of a repeatable KEY=VALUE."""
    found: dict[str, str] = {}
    for each in given:
        key, _sign, value = (part.strip() for part in each.partition("="))
        if not (key and value):
            raise click.BadParameter(f"write {each!r} as {option.metavar}.")
        if found.setdefault(key, value) != value:
            raise click.BadParameter(f"{key!r} is given twice.")
    return found


def labels(meaning: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(
        "--label", "labels", multiple=True, metavar="KEY=VALUE", callback=pairs, help=meaning
    )
