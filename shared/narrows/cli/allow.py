"""`narrows allow`."""

import secrets
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import quote

import click
from pydantic import ValidationError
from rich.filesize import decimal

from narrows.cli import options
from narrows.client import Client
from narrows.model.durations import typed_duration
from narrows.model.errors import BadInput, NotFound
from narrows.model.link import Sites
from narrows.model.link_policy import ALLOWANCE, Allowance
from narrows.model.names import fold, printable
from narrows.model.resources import PENDING_HEADER, TOKEN

_ALLOWANCES = f"/v1/resources/{ALLOWANCE}"
_LONGEST = timedelta(days=366)
# Long enough that no difference between two clocks deletes one that is still in force.
_KEPT_AFTER_EXPIRY = timedelta(days=7)


@click.command("allow")
@click.argument("site")
@click.argument("size", nargs=-1, required=True, metavar="SIZE")
@click.option("--for", "span", required=True, help="How long it lasts, such as 30m, 12h or 7d.")
@click.option("--for-token", metavar="NAME", help="Add it to this token's share instead.")
@options.url
@options.token
@options.ca
def command(site: str, size: tuple[str, ...], span: str, for_token: str | None, **at: Any) -> None:
    """Let the link of SITE carry SIZE more, such as 200MB, until the allowance expires.

    Run it at the parent of SITE, or at SITE itself. It needs an admin token.
    """
    now = datetime.now(UTC)
    until = now + _span(span)
    spec = {"site": site, "size": " ".join(size), "expires_at": until, "token": for_token}
    try:
        allowance = Allowance.model_validate(spec)
    except ValidationError as error:
        fault = error.errors()[0]
        reason = fault["msg"].removeprefix("Value error, ").rstrip(".")
        raise BadInput(f"The {fault['loc'][0]} is wrong: {reason}.") from None
    name = f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
    with Client(**at) as client:
        remark = _check_link(client, allowance)
        if for_token:
            _check_share(client, for_token)
        _delete_expired(client, now - _KEPT_AFTER_EXPIRY)
        answer = client._request(
            "PUT", f"{_ALLOWANCES}/{name}", json=allowance.model_dump(mode="json")
        )
    click.echo(
        f"Allowance {name}: {decimal(allowance.size)} for {printable(site)}, "
        f"until {allowance.expires_at:%Y-%m-%d %H:%M:%S} UTC."
    )
    if answer.headers.get(PENDING_HEADER):
        remark = "The broker has yet to apply it. See `narrows status`."
    if remark:
        click.echo(remark, err=True)


def _span(text: str) -> timedelta:
    span = typed_duration(text) or timedelta()
    if not timedelta() < span <= _LONGEST:
        raise BadInput(f"{text!r} is not a span such as 30m, 12h or 7d, of at most 366d.")
    return span


def _check_link(client: Client, allowance: Allowance) -> str | None:
    """Raises unless the link ends at the client's site. Returns what the admin should know."""
    tree = Sites.model_validate_json(client._request("GET", "/v1/sites").content)
    if fold(allowance.site) == fold(tree.site) and tree.uplink and not allowance.token:
        return None
    site = next((each for each in tree.sites if fold(each.name) == fold(allowance.site)), None)
    if site is None:
        raise NotFound(f"{tree.site!r} has no child {allowance.site!r}. See `narrows status`.")
    if site.via != site.name:
        raise BadInput(
            f"The link of {site.name!r} ends at {site.parent!r}. Give that site's --url."
        )
    if not site.connected:
        return (
            "The site is not connected. It learns of allowances and changed policies when it next "
            "calls in. One that has hung up for its budget does so at least once a day."
        )
    if not (site.budget and site.budget.periods):
        return "Its link has no budget, so the allowance changes nothing for now."
    return None


def _check_share(client: Client, token: str) -> None:
    tokens = client._request("GET", f"/v1/resources/{TOKEN}").json()["resources"]
    if not any(fold(t["name"]) == fold(token) and t["spec"].get("link_share") for t in tokens):
        raise BadInput(f"There is no token {token!r} with a share. See `narrows token list`.")


def _delete_expired(client: Client, before: datetime) -> None:
    for each in client._request("GET", _ALLOWANCES).json()["resources"]:
        if datetime.fromisoformat(each["spec"]["expires_at"]) < before:
            with suppress(NotFound):
                name = quote(each["name"], safe="").replace(".", "%2E")
                client._request("DELETE", f"{_ALLOWANCES}/{name}")
