"""`narrows status`."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import click
import orjson
from pydantic import ValidationError
from rich.console import Console
from rich.filesize import decimal

from narrows.cli import fleet_view, options, terminal
from narrows.cli.terminal import plain
from narrows.client import Client
from narrows.model.errors import NarrowsError, NotFound, Unauthorized
from narrows.model.link import LinkBytes, Sites
from narrows.model.status import Status

_ROUTES = {
    "/v1/sites": ("broker", ["sites", "uplink"]),
    "/v1/peers": ("broker", ["peers"]),
    "/v1/streams": ("datastore", ["streams"]),
    "/v1/partitions": ("datastore", ["partitions", "open", "set_aside"]),
    "/v1/reports": ("manager", ["reports"]),
}


@click.command("status")
@options.url
@options.token
@options.ca
@click.option("--json", "as_json", is_flag=True, help="Print everything as one JSON object.")
def command(url: str, token: str | None, ca: str | None, as_json: bool) -> None:
    """Show what is degraded at a site, its links, the sites below it, and what it stores."""
    with Client(url, token, ca=ca, timeout_s=30) as client:
        status = _gather(client, url)
    if as_json:
        click.echo(orjson.dumps(status, option=orjson.OPT_INDENT_2))
        return
    console = terminal.console()
    console.print(plain(f"Site {status['site']} at {url}"), style="bold")
    for component, reason in status["degraded"].items():
        console.print(plain(f"Degraded: {component}. {reason}"), style="yellow")
    if not status["degraded"]:
        console.print("Nothing is degraded.")
    if peers := status.get("peers"):
        linked = [one["name"] for one in peers if one["connected"]]
        console.print(plain(f"Linked to {len(linked)} of its peers: {', '.join(linked) or '-'}"))
    if "sites" in status:
        _show_links(console, Sites.model_validate(status), status.get("reports", []))
    if "partitions" in status:
        _show_data(console, status)
    for gap in status["unavailable"]:
        console.print(plain(gap))


def _gather(client: Client, url: str) -> dict[str, Any]:
    """What each route gives, and under `unavailable` why some gave nothing."""

    def get(path: str) -> dict[str, Any]:
        try:
            return dict(client._request("GET", path).json())
        except (ValueError, TypeError):
            raise NarrowsError(f"What answers at {url} is not narrows. Check the URL.") from None

    try:
        status = Status.model_validate(get("/v1/status")).model_dump()
    except Unauthorized:
        raise Unauthorized("The token is missing or wrong. Give it with --token.") from None
    except (NotFound, ValidationError):
        raise NarrowsError(f"What answers at {url} is not narrows. Check the URL.") from None
    gaps = []
    for path, (service, keys) in _ROUTES.items():
        if status["services"].get(service) is False:
            gaps.append(f"The {service} does not answer, so its part is not shown.")
            continue
        try:
            answer = get(path)
        except NarrowsError as error:
            gaps.append(
                f"No {service} runs at this URL, so its part is not shown."
                if error.status == 404
                else f"The {service} did not answer {path}: {error.detail}"
            )
        else:
            status |= {key: answer.get(key) for key in keys}
    return status | {"unavailable": list(dict.fromkeys(gaps))}


def _show_links(console: Console, tree: Sites, reports: list[fleet_view.Report]) -> None:
    if uplink := tree.uplink:
        state = "connected" if uplink.connected else f"down. {uplink.error or 'Connecting.'}"
        console.print(plain(f"Uplink to {uplink.parent or 'the parent'} at {uplink.url}: {state}"))
    else:
        console.print("No parent.")
    if not tree.sites:
        console.print("No sites below.")
    sites = fleet_view.completed(tree, reports)
    _table(console, fleet_view.WORDS, fleet_view.FIGURES, fleet_view.site_rows(sites, reports))

    meters = [("(uplink)", uplink.link_bytes)] if uplink else []
    meters += [(site.name, site.link_bytes) for site in sites if site.link_bytes]
    _show_meters(console, meters)
    budgets = [
        ("(uplink)", uplink.budget if uplink else None),
        *((s.name, s.budget) for s in sites),
    ]
    headings = ["Link", "Budget", "Resets", "Runs out"]
    _table(console, headings, ["Used", "Limit"], fleet_view.budget_rows(budgets))


def _show_meters(console: Console, meters: list[tuple[str, LinkBytes]]) -> None:
    purposes = list({purpose: None for _, meter in meters for purpose in meter.up | meter.down})
    rows = []
    for name, meter in meters:
        for direction, counts in (("up", meter.up), ("down", meter.down)):
            sizes = [*(counts.get(purpose, 0) for purpose in purposes), sum(counts.values())]
            rows.append([name, direction, *map(decimal, sizes)])
    _table(console, ["Link", "Direction"], [*map(str.title, purposes), "Total"], rows)


def _show_data(console: Console, status: dict[str, Any]) -> None:
    totals: dict[str, Counter[str]] = {
        each["name"]: Counter() for each in status.get("streams", [])
    }
    for partition in status["partitions"]:
        held = "replica" if partition["replica"] else "own"
        totals.setdefault(partition["stream"], Counter()).update(
            {held: 1, f"{held} rows": partition["rows"], f"{held} bytes": partition["bytes"]}
        )
    for unsealed in status["open"] or []:
        totals.setdefault(unsealed["stream"], Counter())["open"] += unsealed["rows"]
    if not totals:
        console.print("No streams.")
    rows = [
        [
            name,
            *(f"{total[key]:,}" for key in ("open", "own rows", "own")),
            decimal(total["own bytes"]),
            *(f"{total[key]:,}" for key in ("replica rows", "replica")),
            decimal(total["replica bytes"]),
        ]
        for name, total in sorted(totals.items())
    ]
    figures = ["Open rows", "Sealed rows", "Partitions", "Size"]
    _table(console, ["Stream"], [*figures, "Replica rows", "Replicas", "Replica size"], rows)
    for one in status["set_aside"] or []:
        what = f"commits {one['seq']} of {one['stream']} from {one['site']}"
        console.print(plain(f"Set aside: {what}. {one['reason']}"), style="yellow")


def _table(
    console: Console, words: list[str], figures: list[str], rows: Iterable[Sequence[str]]
) -> None:
    table = terminal.table(words, figures, rows)
    if table.row_count:
        console.print()
        console.print(table, soft_wrap=False)
