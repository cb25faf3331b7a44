"""Options, and checks of options, that several commands have."""

import os
from collections.abc import Callable

import click

from narrows.runtime.secret_files import read_secret


def _token_in_file() -> str | None:
    path = os.environ.get("NARROWS_TOKEN_FILE")
    return read_secret(path) if path else None


def an_encoding(_: click.Context, __: click.Parameter, given: str) -> str:
    try:
        "text".encode(given)
    except (LookupError, ValueError):
        raise click.BadParameter(f"{given!r} is not a text encoding. Try cp1252.") from None
    return given


url = click.option(
    "--url",
    envvar="NARROWS_URL",
    default="http://127.0.0.1:8420",
    show_default=True,
    help="The site's base URL. Also NARROWS_URL.",
)
token = click.option(
    "--token",
    envvar="NARROWS_TOKEN",
    default=_token_in_file,
    help="A token, if the site needs one. Also NARROWS_TOKEN, or in NARROWS_TOKEN_FILE.",
)
ca = click.option(
    "--ca",
    envvar="NARROWS_TLS_CA",
    metavar="FILE",
    help="The certificate of a private authority to trust. Also NARROWS_TLS_CA.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print it as JSON.")
allow_partial = click.option(
    "--allow-partial/--no-allow-partial",
    default=None,
    help="Answer without the sites that are out of reach. Default: as the token says, or not.",
)
where = click.option(
    "--where", metavar="SQL", help="A condition on the rows, such as 'severity > 2'."
)
since = click.option(
    "--from",
    "since",
    metavar="TIME",
    help="The first time: 2025-03-01T06:00, UTC unless it has an offset; or 24h ago: 24h.",
)
until = click.option("--to", "until", metavar="TIME", help="The first time that is left out.")
resolution = click.option(
    "--resolution",
    metavar="SPAN",
    help="Let rows in a bucket this wide, such as 1h, count as at one time, if no finer is kept.",
)
max_error = click.option(
    "--max-error", type=float, help="Let sketches be this coarse, such as 0.02."
)
max_link_bytes = click.option(
    "--max-link-bytes", metavar="SIZE", help="Refuse a query that would draw more, such as 10MB."
)


def at_a_site(command: Callable[..., None]) -> Callable[..., None]:
    """All three, named as the arguments of a Client."""
    return url(token(ca(command)))
