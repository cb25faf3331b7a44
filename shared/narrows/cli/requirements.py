"""`narrows require`."""

import json
import sys
import time
from typing import Any
from urllib.parse import quote

import click
import yaml

from narrows.cli import fleet_options, options, terminal
from narrows.client import Client
from narrows.model.names import check_name, printable
from narrows.model.requirements import REQUIREMENT
from narrows.model.summaries import ROLLUP

_REQUIREMENTS = f"/v1/resources/{REQUIREMENT}"


@click.group("require")
def command() -> None:
    """Say which summaries an application needs, here and below. This needs an admin token."""


@command.command()
@click.argument("name")
@click.option("--stream", required=True, help="The stream to summarise.")
@click.option("--resolution", required=True, metavar="SPAN", help="Of time, as 10s, 15m or 1d.")
@click.option("--form", default=ROLLUP, show_default=True, help="Or the kind of an aggregator.")
@click.option("--column", "columns", multiple=True, help="The form's input, in order. Repeatable.")
@click.option("--error", help="The most that an answer may be off, as 0.01 or 1%.")
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    callback=fleet_options.pairs,
    help="A setting of the form, as 'dimensions=[address, port]'. Repeatable.",
)
@click.option("--site", "sites", multiple=True, help="Only at this site. Repeatable.")
@fleet_options.labels("Only at sites with this label. Repeat it to need several.")
@click.option(
    "--wait",
    "wait_s",
    type=click.FloatRange(0),
    default=30,
    show_default=True,
    metavar="SECONDS",
    help="How long to wait for the connected sites to be ready. They go on either way.",
)
@options.as_json
@options.at_a_site
def add(
    name: str,
    stream: str,
    resolution: str,
    form: str,
    columns: tuple[str, ...],
    error: str | None,
    settings: dict[str, str],
    sites: tuple[str, ...],
    labels: dict[str, str],
    wait_s: float,
    as_json: bool,
    **at: Any,
) -> None:
    """Register the requirement NAME, or replace it. Exits with 1 if a site refuses."""
    spec = {"stream": stream, "resolution": resolution, "form": form, "columns": columns}
    select = {"sites": sites, "labels": labels} if sites or labels else "all"
    values = {key: _value(text) for key, text in settings.items()}
    with Client(**at) as client:
        body = spec | {"error": error, "settings": values, "select": select}
        stored, began = client._request("PUT", _path(name), json=body).json(), time.monotonic()
        # Less and less often, since each question costs link bytes.
        while _is_busy(stored) and (waited_s := time.monotonic() - began) < wait_s:
            time.sleep(min(0.3 + waited_s / 2, wait_s - waited_s))
            stored = client._request("GET", _path(name)).json()
    _show([stored], as_json)
    sys.exit(int(stored["status"]["state"] == "failed"))


@command.command("list")
@options.as_json
@options.at_a_site
def list_(as_json: bool, **at: Any) -> None:
    """Show the requirements registered at this site, and ask each site how they stand."""
    with Client(**at) as client:
        _show(client._request("GET", _REQUIREMENTS).json()["resources"], as_json)


@command.command()
@click.argument("name")
@options.at_a_site
def remove(name: str, **at: Any) -> None:
    """Withdraw NAME. Each site drops the aggregators that nothing else needs."""
    with Client(**at) as client:
        client._request("DELETE", _path(name))
    click.echo(printable(f"Removed {name!r}."))


def _path(name: str) -> str:
    # A client would resolve a name of dots as part of the path.
    return f"{_REQUIREMENTS}/{quote(check_name(REQUIREMENT, name), safe='').replace('.', '%2E')}"


def _value(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError:
        pass
    try:
        return yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError:
        raise click.BadParameter(f"write {text!r} as a number, a word or [A, B].") from None


def _is_busy(stored: dict[str, Any]) -> bool:
    sites = stored["status"]["sites"]
    return any(each["connected"] and each["state"] in ("pending", "back-filling") for each in sites)


def _show(stored: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps({"resources": stored}, indent=2))
        return
    rows = []
    for each in stored:
        head = [each["name"], _in_words(each["spec"])]
        for site in each["status"]["sites"]:
            offer = site["offer"] and f"It offers {_in_words(site['offer'])}."
            details = " ".join(filter(None, [site["reason"], offer]))
            rows.append([*head, site["site"], site["state"], details])
            head = ["", ""]
        rows += [[*head, "", "", "It selects no site."]] if head[0] else []
    table = terminal.table(["Name", "Summary", "Site", "State", "Details"], [], rows)
    terminal.console().print(table if rows else "No requirement is registered at this site.")


def _in_words(spec: dict[str, Any]) -> str:
    columns = f"({', '.join(spec['columns'])})" if spec["columns"] else ""
    error = f", error {spec['error']:g}" if spec["error"] else ""
    return f"{spec['form']}{columns} of {spec['stream']} by {spec['resolution']}{error}"
