"""`narrows control`."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote

import click
import orjson
from pydantic import ValidationError

from narrows.cli import options, terminal
from narrows.client import Client
from narrows.formats.documents import parse_document
from narrows.model.control import Rule, as_typed, is_value
from narrows.model.durations import typed_duration
from narrows.model.errors import BadInput
from narrows.model.names import check_name, printable

# So that a negative value is not taken for an option.
_WITH_VALUE = {"ignore_unknown_options": True}


@click.group("control")
def command() -> None:
    """Install the controller's rules, command its actuators, and see what it has decided."""


@command.command()
@click.argument("file", type=click.Path(path_type=Path))
def keygen(file: Path) -> None:
    """Write a new private key to FILE, and print its public key for the setting rule_keys."""
    from narrows.formats.signatures import new_key

    pem, public = new_key()
    try:
        with open(file, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as out:
            out.write(pem)
    except OSError as error:
        raise BadInput(f"Cannot make {file}: {error.strerror}. Name a new file.") from None
    click.echo(public)


@command.command()
@click.argument("name")
@click.argument("file", type=click.File("rb"))
@click.option("--key", type=click.File("rb"), help="Sign it with this private key.")
@click.option("--site", "sites", multiple=True, help="Sign it for this site alone. Repeatable.")
@click.option("--print", "only_print", is_flag=True, help="Print it, as for a fleet's plan.")
@options.at_a_site
def put(
    name: str,
    file: BinaryIO,
    key: BinaryIO | None,
    sites: tuple[str, ...],
    only_print: bool,
    **at: Any,
) -> None:
    """Install the rule in FILE, which is YAML or JSON."""
    path = "/v1/rules/" + quote(check_name("rule", name), safe="").replace(".", "%2E")
    if sites and not key:
        raise BadInput("--site is a part of the signature. Give --key too.")
    try:
        rule = Rule.model_validate(parse_document(file.read(), ""))
        if key:
            from narrows.formats.signatures import signed

            rule = signed(name, rule, key.read(), time.time_ns() // 10**6, sites)
    except ValidationError as error:
        from narrows.runtime.http import describe_faults

        raise BadInput(f"The rule is wrong. {describe_faults(error.errors())}.") from None
    spec = rule.model_dump(mode="json", exclude_defaults=True)
    if only_print:
        click.echo(orjson.dumps(spec))
        return
    status = _call(at, "PUT", path, json=spec)["status"]
    if status.get("error"):
        raise BadInput(f"The rule is stored, but does not run. {status['error']}")
    click.echo(printable(f"The rule {name!r} is {status['state']}."))


def _claiming(function: Callable[..., None]) -> Callable[..., None]:
    for option in (
        options.at_a_site,
        click.option("--dry-run", is_flag=True, help="Only say what would happen."),
        click.option("--reason", help="For the audit log."),
        click.option("--for", "span", metavar="SPAN", help="Release it after so long: 30s, 2h."),
        click.argument("value"),
        click.argument("actuator"),
    ):
        function = option(function)
    return function


@command.command(context_settings=_WITH_VALUE)
@click.option("--priority", type=int, default=16, help="From 1, which wins, to 16, the default.")
@_claiming
def send(**given: Any) -> None:
    """Claim ACTUATOR for VALUE, until it is released."""
    _claim("commands", **given)


@command.command(context_settings=_WITH_VALUE)
@_claiming
def override(**given: Any) -> None:
    """Hold ACTUATOR at VALUE, above every rule and command. This needs an admin token."""
    _claim("overrides", **given)


@command.command()
@click.argument("actuator")
@click.option("--override", is_flag=True, help="End the manual override instead.")
@click.option("--holder", help="End this one's claims instead, or all for '*'. For an admin.")
@options.at_a_site
def release(actuator: str, override: bool, holder: str | None, **at: Any) -> None:
    """End this token's commands to ACTUATOR."""
    if override and holder:
        raise BadInput("Give --override or --holder, not both.")
    path = f"/v1/control/{'overrides' if override else 'commands'}"
    _call(at, "DELETE", path, params=_given(actuator=actuator, holder=holder))
    click.echo("Released.")


@command.command()
@click.argument("actuator", required=False)
@options.as_json
@options.at_a_site
def status(actuator: str | None, as_json: bool, **at: Any) -> None:
    """Show each actuator's value and claims, the winner first."""
    answer = _call(at, "GET", "/v1/control", params=_given(actuator=actuator))
    if as_json:
        click.echo(orjson.dumps(answer, option=orjson.OPT_INDENT_2))
        return
    rows = []
    for each in answer["actuators"]:
        state = f"Moving to {_shown(each['target'])}." if each["pending"] else ""
        head = [each["name"], _shown(each["value"]), f"{state} {each['error'] or ''}".strip()]
        for claim in each["claims"]:
            holder = claim["holder"] + (" (dry run)" if claim["dry_run"] else "")
            rank, until = str(claim["priority"] or "override"), (claim["expires"] or "")[:19]
            rows.append([*head, holder, rank, _shown(claim["value"]), until])
            head = [""] * 3
        rows += [] if each["claims"] else [head]
    headings = ["Actuator", "Value", "State", "Claimed by", "Priority", "For", "Until (UTC)"]
    terminal.console().print(terminal.table(headings, [], rows) if rows else "No actuators.")
    kind = "Signed rules" if answer["signed"] else "Rules"
    click.echo(printable(f"{kind}: {', '.join(answer['rules']) or 'none'}."))
    if answer["dry_run"]:
        click.echo("The whole site is in a dry run, so nothing is sent.")


@command.command()
@click.argument("actuator", required=False)
@click.option("--lines", type=click.IntRange(1, 1000), default=30, help="How many of the latest.")
@options.as_json
@options.at_a_site
def audit(actuator: str | None, lines: int, as_json: bool, **at: Any) -> None:
    """Show the latest decisions, with who and why."""
    answer = _call(at, "GET", "/v1/control/audit", params=_given(actuator=actuator, limit=lines))
    if as_json:
        click.echo(orjson.dumps(answer, option=orjson.OPT_INDENT_2))
        return
    rows = [
        [
            each["time"][:23].replace("T", " "),
            each["actuator"] or "",
            each["outcome"]
            + (f" ×{each['count']}" if each["count"] > 1 else "")
            + (" (dry run)" if each["dry_run"] else ""),
            _shown(each["value"]),
            each["by"],
            each["why"],
        ]
        for each in answer["entries"]
    ]
    table = terminal.table(["Time (UTC)", "Actuator", "Outcome", "Value", "By", "Why"], [], rows)
    terminal.console().print(table if rows else "No decisions.")


def _claim(kind: str, value: str, span: str | None, **given: Any) -> None:
    at = {name: given.pop(name) for name in ("url", "token", "ca")}
    if span is not None:
        if (length := typed_duration(span)) is None:
            raise BadInput(f"{span[:60]!r} is not a length of time. Give one such as 30s or 2h.")
        given["for_s"] = length.total_seconds()
    if not is_value(typed := as_typed(value)):
        raise BadInput(f"No actuator takes {value[:60]!r}. Give a smaller number, or a short text.")
    decision = _call(at, "POST", f"/v1/control/{kind}", json=given | {"value": typed})
    click.echo(printable(("Dry run: " if decision["dry_run"] else "") + decision["why"]))


def _call(at: dict[str, Any], method: str, path: str, **options: Any) -> Any:
    with Client(**at) as client:
        answer = client._request(method, path, **options)
    return answer.json() if answer.content else None


def _given(**params: object) -> dict[str, object]:
    return {name: value for name, value in params.items() if value is not None}


def _shown(value: object) -> str:
    return "" if value is None else value if isinstance(value, str) else str(value).lower()
