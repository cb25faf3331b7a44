"""`narrows apply`, `narrows rotate` and `narrows logs`."""

import json
import sys
import time
from collections.abc import Callable
from typing import Any, BinaryIO, get_args

import click

from narrows.cli import fleet_options, options, terminal
from narrows.client import Client
from narrows.model.fleet import PlanOutcome, SiteState, SiteStates
from narrows.model.logs import MAX_LINES, Level, LogLines
from narrows.model.names import check_name, printable
from narrows.model.status import Status

_GONE_WRONG = ("refused", "failed", "rolled back")
_MAX_PLAN_BYTES = 2**20
# A site that restarts for a rotation is away for about this long, at worst.
_RESTART_S = 30

_wait = click.option(
    "--wait",
    "wait_s",
    type=click.FloatRange(0),
    default=120,
    show_default=True,
    metavar="SECONDS",
    help="How long to wait for the connected sites. They go on either way.",
)


@click.command("apply")
@click.argument("file", type=click.File("rb"), required=False)
@click.option("--dry-run", is_flag=True, help="Show what would change, and store nothing.")
@click.option("--retry", is_flag=True, help="Try again what has gone wrong. It needs no FILE.")
@click.option("--status", is_flag=True, help="In place of FILE: show how each site stands.")
@_wait
@options.as_json
@fleet_options.at_the_parent
def apply(
    file: BinaryIO | None,
    dry_run: bool,
    retry: bool,
    status: bool,
    wait_s: float,
    as_json: bool,
    **at: Any,
) -> None:
    """Make FILE the plan for the sites below, in place of the last one.

    Exits with 1 if a site has refused, failed or rolled back.
    """
    if status == (file is not None or retry):
        raise click.UsageError("Give FILE or --retry, or else --status.")
    warnings = []
    with Client(**at) as client:
        if status:
            states = _states(client, "GET", "sites")
        else:
            query = {"dry_run": dry_run, "retry": retry, "keep": file is None}
            plan = file.read(_MAX_PLAN_BYTES) if file else b""
            answer = client._request("PUT", "/v1/fleet/plan", params=query, content=plan)
            outcome = PlanOutcome.model_validate_json(answer.content)
            states, warnings = outcome.sites, outcome.warnings
            states = states if dry_run else _await(client, states, _is_applying, wait_s)
    rows = []
    for each in states:
        labels = ", ".join(f"{key}={value}" for key, value in each.labels.items())
        notes = [*each.changes, *filter(None, [each.reason])]
        notes += [f"Rotation: {each.rotation}"] if each.rotation else []
        rows.append([each.site, labels, _foreseen(each) if dry_run else each.state, *notes[:1]])
        rows += [["", "", "", note] for note in notes[1:]]
    _show(states, ["Site", "Labels", "State", "Details"], rows, as_json)
    for warning in warnings:
        click.echo(printable(warning), err=True)
    if dry_run:
        click.echo("This was a dry run. Nothing has changed.", err=True)
    sys.exit(int(any(each.state in _GONE_WRONG for each in states)))


@click.command("rotate")
@click.argument("sites", nargs=-1)
@click.option("--all", "every", is_flag=True, help="Every site below.")
@fleet_options.labels("The sites with this label. Repeat it to need several.")
@_wait
@options.as_json
@fleet_options.at_the_parent
def rotate(
    sites: tuple[str, ...],
    every: bool,
    labels: dict[str, str],
    wait_s: float,
    as_json: bool,
    **at: Any,
) -> None:
    """Have SITES replace their link secrets. One that is away does so when it returns.

    Exits with 1 if a site has refused or failed.
    """
    if every == bool(sites or labels):
        raise click.UsageError("Give either SITES or --label, or else --all.")
    select = {"all": every, "sites": [check_name("site", each) for each in sites], "labels": labels}
    with Client(**at) as client:
        ordered = _states(client, "POST", "rotations", json=select)
        last_seen = {each.site: time.monotonic() for each in ordered if each.connected}

        def is_rotating(state: SiteState) -> bool:
            if state.connected or state.site not in last_seen:
                last_seen.update({state.site: time.monotonic()} if state.rotating else {})
                return state.rotating
            return time.monotonic() - last_seen[state.site] < _RESTART_S

        latest = _states(client, "GET", "sites")
        now = {each.site: each for each in _await(client, latest, is_rotating, wait_s)}
    states = [_rotated(each, now.get(each.site)) for each in ordered]
    rows = [[s.site, s.state.replace("applied", "rotated"), s.reason or ""] for s in states]
    _show(states, ["Site", "State", "Details"], rows, as_json)
    sys.exit(int(any(each.state in _GONE_WRONG for each in states)))


@click.command("logs")
@click.argument("site")
@click.option("--lines", "-n", type=click.IntRange(1, MAX_LINES), default=100, show_default=True)
@click.option(
    "--level", type=click.Choice(get_args(Level), case_sensitive=False), help="The least level."
)
@click.option("--request-id", metavar="ID", help="Only the lines of this request.")
@click.option("--status", is_flag=True, help="Show what is degraded there, in place of lines.")
@options.as_json
@fleet_options.at_the_parent
def logs(
    site: str,
    lines: int,
    level: str | None,
    request_id: str | None,
    status: bool,
    as_json: bool,
    **at: Any,
) -> None:
    """Print the latest lines that SITE has logged. It may be this site, or any below it."""
    query = {"site": check_name("site", site), "lines": lines, "level": level or "debug"}
    query |= {"request_id": request_id} if request_id else {}
    with Client(**at) as client:
        answer = client._request("GET", f"/v1/fleet/{'status' if status else 'logs'}", params=query)
    if as_json:
        click.echo(json.dumps(answer.json(), indent=2))
    elif status:
        _print_status(Status.model_validate_json(answer.content))
    else:
        _print_lines(LogLines.model_validate_json(answer.content))


def _states(client: Client, method: str, route: str, **options: Any) -> list[SiteState]:
    answer = client._request(method, f"/v1/fleet/{route}", **options)
    return SiteStates.model_validate_json(answer.content).sites


def _await(
    client: Client, states: list[SiteState], is_busy: Callable[[SiteState], bool], wait_s: float
) -> list[SiteState]:
    """Asks less and less often, since asking about a lower tier costs link bytes."""
    began = time.monotonic()
    while list(filter(is_busy, states)) and (waited_s := time.monotonic() - began) < wait_s:
        time.sleep(min(0.2 + waited_s / 8, wait_s - waited_s))
        latest = {each.site: each for each in _states(client, "GET", "sites")}
        states = [latest.get(each.site, each) for each in states]
    return states


def _is_applying(state: SiteState) -> bool:
    return state.state == "pending" and (state.connected or state.on_trial)


def _foreseen(state: SiteState) -> str:
    if state.state == "pending":
        return "would change" if state.connected and state.changes else "away"
    return {"applied": "no change", "failed": "would fail"}.get(state.state, state.state)


def _rotated(ordered: SiteState, now: SiteState | None) -> SiteState:
    if ordered.state != "pending" or now is None:
        return ordered
    if now.rotation is None and now.connected:
        return ordered.model_copy(update={"state": "applied"})
    state = "pending" if now.rotating or not now.connected else "failed"
    return ordered.model_copy(update={"state": state, "reason": now.rotation or now.reason})


def _show(
    states: list[SiteState], headings: list[str], rows: list[list[str]], as_json: bool
) -> None:
    if as_json:
        click.echo(json.dumps(SiteStates(sites=states).model_dump(), indent=2))
    else:
        table = terminal.table(headings, [], rows)
        terminal.console().print(table if rows else "There is no site below this one.")


def _print_status(status: Status) -> None:
    lines = [f"Site {status.site}, narrows {status.version}"]
    lines += [f"{name}: {'up' if up else 'down'}" for name, up in status.services.items()]
    lines += [f"Degraded: {name}. {why}" for name, why in status.degraded.items()]
    click.echo("\n".join(map(printable, lines)))


def _print_lines(answer: LogLines) -> None:
    for line in answer.lines:
        traceback, services = line.pop("exception", ""), line.pop("services", "")
        line.pop("logger", None)
        words = [line.pop("time", ""), f"{line.pop('level', ''):<7}"]
        words += [f"[{services}]"] if "," not in services else []
        words += [line.pop("message", ""), *(f"{key}={value}" for key, value in line.items())]
        click.echo(printable(" ".join(words)))
        for part in traceback.splitlines():
            click.echo(f"    {printable(part)}")
    if answer.cut:
        click.echo("Older lines were left out, to spare the link. Narrow it by --level.", err=True)
    for service, why in answer.missing.items():
        click.echo(printable(f"The {service} gave no lines. {why}"), err=True)
