"""`narrows invite`, `narrows join` and `narrows retire`."""

import re
import shlex
import sys
from pathlib import Path
from typing import Any, get_args

import click
from pydantic import AnyHttpUrl, ValidationError

from narrows.cli import fleet_options
from narrows.client import Client
from narrows.model.errors import BadInput, NotFound
from narrows.model.joining import MAX_CA_BYTES, MAX_INVITATION_S, Code, Invited, Retired
from narrows.model.names import check_name, printable
from narrows.model.tokens import hashed, new_secret
from narrows.runtime import joining
from narrows.runtime.settings import Permit, is_loopback, split_list
from narrows.runtime.settings_sources import service_folders

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")
_PERMITS: dict[Permit, str] = {
    "restore": "send lost rows back down",
    "tables": "hand down reference tables",
    "status": "fetch this site's status",
    "logs": "fetch recent lines of its log",
    "resources": "set its policies, though never its tokens",
    "settings": "change some settings, and restart it for them",
    "rotate": "have it replace its link secret",
    "retention": "set how long rows are kept here, and delete them",
    "react": "set triggers, rules, pipelines and subscriptions, to copy any row or move actuators",
    "below": "do likewise at the sites below, as far as each permits",
}


@click.command("invite")
@click.argument("site")
@fleet_options.labels("A label by which plans select the site. Repeatable.")
@click.option("--expires", default="1d", show_default=True, metavar="SPAN", help="As 30m or 7d.")
@click.option("--take-over", is_flag=True, help="The name is taken: end its token at the join.")
@click.option("--parent-url", metavar="URL", help="This site, as SITE reaches it. Default: --url.")
@click.option(
    "--parent-ca", metavar="FILE", help="The authority for SITE to trust, or none. Default: --ca."
)
@fleet_options.at_the_parent
def invite(
    site: str,
    labels: dict[str, str],
    expires: str,
    take_over: bool,
    parent_url: str | None,
    parent_ca: str | None,
    **at: Any,
) -> None:
    """Print a code with which one box can join this site as SITE. It needs an admin token."""
    url, ca = _base_url(parent_url or at["url"]), parent_ca or at["ca"]
    has_ca = url.scheme == "https" and ca and ca.lower() != "none"
    code = Code(
        url=f"{url.scheme}://{url.host}:{url.port}{(url.path or '').rstrip('/')}",
        site=check_name("site", site),
        secret=new_secret(),
        ca=_certificates(Path(ca)) if has_ca else None,
    )
    body = {"site": site, "labels": labels, "take_over": take_over, "expires_s": _seconds(expires)}
    with Client(**at, retry_s=0) as client:
        if not parent_url:
            _check_has_broker(client)
        body["sha256"] = hashed(code.secret.encode())
        answer = client._request("POST", "/v1/fleet/invitations", json=body)
    invited = Invited.model_validate_json(answer.content)
    click.echo(code.encode())
    _remark(
        f"At {site}, run `narrows join CODE --data DIR` with this code. It works once, until "
        f"{invited.expires_at:%Y-%m-%d %H:%M} UTC, and leads to {invited.parent} at {code.url}."
    )
    if is_loopback((url.host or "").strip("[]")):
        _remark("Only this machine reaches that address. For another, give --parent-url.")
    elif url.scheme != "https":
        _remark("That URL is not https, so the code and all data will travel in clear.")


@click.command("join")
@click.argument("code", nargs=-1, required=True)
@click.option(
    "--data",
    required=True,
    envvar="NARROWS_DATA",
    type=click.Path(path_type=Path),
    help="The site's data folder.",
)
@click.option(
    "--data-of",
    multiple=True,
    metavar="SERVICE=DIR",
    callback=fleet_options.pairs,
    help="The data folder of a service that has its own. Repeatable.",
)
@click.option(
    "--permit",
    multiple=True,
    metavar="A,B",
    help=f"All that the parent may do, or none. Default: {', '.join(_PERMITS)}.",
)
@click.option(
    "--proxy",
    metavar="URL",
    envvar="NARROWS_PARENT_PROXY",
    help="An HTTP proxy, for joining and for the link. Default: https_proxy.",
)
def join(
    code: tuple[str, ...],
    data: Path,
    data_of: dict[str, str],
    permit: tuple[str, ...],
    proxy: str | None,
) -> None:
    """Enrol this box with a CODE from `narrows invite`. With - it is read from standard input."""
    invitation = Code.decode(sys.stdin.read(2**20) if code == ("-",) else "".join(code))
    permits = _chosen(permit)
    folders = {folder.name: folder for folder in service_folders(data, [])}
    for service, own in data_of.items():
        if service not in folders:
            raise BadInput(f"There is no service {service!r}. Choose from {', '.join(folders)}.")
        folders[service] = Path(own).expanduser() / service
    proxy = proxy and (proxy if "://" in proxy else f"http://{proxy}")
    joined = joining.join(invitation, folders, permits, proxy)
    lines = [f"Joined {joined.parent} at {invitation.url} as {joined.site}."]
    lines += ["The parent can read every stream here" + (", and may:" if permits else ".")]
    lines += [f"  {each:<10} {_PERMITS[each]}" for each in permits]
    lines += ["Only this site can change that, with the setting parent_may."]
    if not data_of:
        lines += [f"Start it with: narrows serve --data {shlex.quote(str(data))}"]
    click.echo("\n".join(map(printable, lines)))


@click.command("retire")
@click.argument("site")
@click.option("--force", is_flag=True, help="Even if it is connected.")
@fleet_options.at_the_parent
def retire(site: str, force: bool, **at: Any) -> None:
    """Give up a child for good: end its tokens and invitation, and stop waiting for it.

    What has been copied from it stays in every answer.
    """
    with Client(**at) as client:
        query = {"site": check_name("site", site), "force": force}
        answer = client._request("POST", "/v1/fleet/retirements", params=query)
    retired = Retired.model_validate_json(answer.content)
    with_it = f", and with it {', '.join(retired.below)}" if retired.below else ""
    revoked = ", ".join(retired.revoked) or "none"
    click.echo(printable(f"Retired {retired.site}{with_it}. Link tokens revoked: {revoked}."))
    _remark("To bring the name back, use `narrows invite --take-over`.")


def _remark(text: str) -> None:
    click.echo(printable(text), err=True)


def _chosen(given: tuple[str, ...]) -> list[Permit]:
    names = {name.lower() for each in given for name in split_list(each)}
    if unknown := sorted(names - {*get_args(Permit), "none"}):
        raise BadInput(f"There is no permit {unknown[0]!r}. Choose from {', '.join(_PERMITS)}.")
    return [each for each in get_args(Permit) if each in names or not given]


def _seconds(span: str) -> float:
    number, unit = span.strip().lower()[:-1].strip(), span.strip().lower()[-1:]
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", number) and unit in _SECONDS:
        seconds = float(number) * _SECONDS[unit]
        if 0 < seconds <= MAX_INVITATION_S:
            return seconds
    raise BadInput(f"--expires takes a span such as 30m, 12h or 7d, of at most 90d, not {span!r}.")


def _base_url(given: str) -> AnyHttpUrl:
    try:
        return AnyHttpUrl(given if "://" in given else f"http://{given}")
    except ValidationError:
        raise BadInput("The parent's URL is wrong. Write it as https://HOST:PORT.") from None


def _certificates(path: Path) -> str:
    """Only those, since the file may hold the authority's key too."""
    try:
        found = b"\n".join(_CERTIFICATE.findall(path.read_bytes()))
    except OSError as error:
        raise BadInput(f"Cannot read the CA certificate {path}: {error.strerror}.") from error
    if not 0 < len(found) <= MAX_CA_BYTES:
        raise BadInput(
            f"A code takes PEM certificates of up to {MAX_CA_BYTES} bytes, and {path} has "
            f"{len(found)}. Give --parent-ca the one authority, or none."
        )
    return found.decode() + "\n"


def _check_has_broker(client: Client) -> None:
    try:
        client.sites()
    except NotFound:
        raise BadInput("No broker answers at --url. Give its URL as --parent-url.") from None
