"""`narrows token`."""

from typing import Any, get_args
from urllib.parse import quote

import click
import httpx
import orjson
from pydantic import ValidationError
from rich.filesize import decimal

from narrows.cli import options, terminal
from narrows.client import Client
from narrows.model.errors import BadInput, NotFound, StaleVersion
from narrows.model.names import check_name
from narrows.model.resources import PENDING_HEADER, TOKEN
from narrows.model.tokens import Scope, Token, hashed, new_secret

_TOKENS = f"/v1/resources/{TOKEN}"


@click.group("token")
def command() -> None:
    """Make, list and revoke a site's tokens. This needs its root token or an admin token."""


@command.command()
@click.argument("name")
@click.option(
    "--scope",
    "scopes",
    type=click.Choice(get_args(Scope), case_sensitive=False),
    multiple=True,
    required=True,
    help="What it may do. Repeat it for read and write together.",
)
@click.option("--stream", "streams", multiple=True, help="Limit it to this stream. Repeatable.")
@click.option("--site", help="The child that a link token speaks for. Default: NAME.")
@click.option("--replace", is_flag=True, help="Revoke any token of this name, in the same step.")
@click.option(
    "--link-share",
    type=click.FloatRange(0, 1, min_open=True),
    help="The part of each link's budgets that its queries may use, such as 0.2.",
)
@click.option("--allow-partial", is_flag=True, help="By default, its queries may be partial.")
@click.option("--timeout", type=float, metavar="SECONDS", help="Its queries' default time limit.")
@click.option("--max-result-bytes", metavar="SIZE", help="Their default limit, such as 5MB.")
@click.option("--max-link-bytes", metavar="SIZE", help="Their default limit on the links.")
@options.at_a_site
def create(
    name: str,
    scopes: tuple[Scope, ...],
    streams: tuple[str, ...],
    site: str | None,
    replace: bool,
    link_share: float | None,
    allow_partial: bool,
    timeout: float | None,
    max_result_bytes: str | None,
    max_link_bytes: str | None,
    **at: Any,
) -> None:
    """Make a token and print it. The site keeps only a hash, so it cannot be shown again."""
    path, secret = _path(name), new_secret()
    try:
        spec = Token(
            sha256=hashed(secret.encode()),
            scopes=tuple(dict.fromkeys(scopes)),
            streams=streams or None,
            site=name if site is None and "link" in scopes else site,
            link_share=link_share,
            allow_partial=allow_partial,
            timeout_s=timeout,
            max_result_bytes=max_result_bytes,
            max_link_bytes=max_link_bytes,
        )
    except ValidationError as error:
        fault = error.errors()[0]
        reason = ": ".join(
            [*map(str, fault["loc"][:1]), fault["msg"].removeprefix("Value error, ").rstrip(".")]
        )
        raise BadInput(f"No token was made: {reason}.") from None
    headers = {} if replace else {"if-none-match": "*"}
    try:
        with Client(**at) as client:
            answer = client._request(
                "PUT", path, json=spec.model_dump(mode="json"), headers=headers
            )
    except StaleVersion:
        raise BadInput(f"There is a token {name!r}. Use another name, or --replace.") from None
    click.echo(secret)
    _warn_if_pending(answer)


@command.command("list")
@options.as_json
@options.at_a_site
def list_(as_json: bool, **at: Any) -> None:
    """Show each token's name and what it may do."""
    with Client(**at) as client:
        resources = client._request("GET", _TOKENS).json()["resources"]
    tokens = [
        {"name": each["name"]}
        | {key: value for key, value in each["spec"].items() if key != "sha256"}
        | {"state": each["status"]["state"]}
        for each in resources
    ]
    if as_json:
        click.echo(orjson.dumps({"tokens": tokens}, option=orjson.OPT_INDENT_2))
        return
    rows = [
        [
            token["name"],
            ", ".join(token["scopes"]),
            token["site"] or ", ".join(token["streams"] or ["(every stream)"]),
            token["state"],
            f"{100 * token['link_share']:g}%" if token["link_share"] else "",
            _query_defaults(token),
        ]
        for token in tokens
    ]
    table = terminal.table(["Name", "Scopes", "For", "State", "Share", "Query defaults"], [], rows)
    terminal.console().print(table if rows else "No tokens, other than the root token.")


@command.command()
@click.argument("name")
@options.at_a_site
def revoke(name: str, **at: Any) -> None:
    """End a token, and any link that it has opened."""
    with Client(**at) as client:
        client._request("GET", _TOKENS)  # So that a wrong URL is not taken for a wrong name.
        try:
            answer = client._request("DELETE", _path(name))
        except NotFound:
            raise NotFound(f"There is no token {name!r}. See `narrows token list`.") from None
    _warn_if_pending(answer)


def _query_defaults(token: dict[str, Any]) -> str:
    words = ["allow partial"] if token["allow_partial"] else []
    words += [f"timeout {token['timeout_s']:g} s"] if token["timeout_s"] else []
    for what in ("result", "link"):
        if size := token[f"max_{what}_bytes"]:
            words.append(f"max {what} {decimal(size)}")
    return ", ".join(words)


def _path(name: str) -> str:
    return f"{_TOKENS}/{quote(check_name(TOKEN, name), safe='').replace('.', '%2E')}"


def _warn_if_pending(answer: httpx.Response) -> None:
    if services := answer.headers.get(PENDING_HEADER):
        click.echo(f"Stored, but not yet in force at: {services}. See `narrows status`.", err=True)
