"""`python -m deploy.check`, from the repository's root."""

import signal
import tempfile
import time
from functools import partial
from pathlib import Path

import click
import httpx

from deploy.check.box import add_a_box
from deploy.check.flink import Flink
from deploy.check.stack import SITES, Stack
from deploy.check.tools import use_the_tools
from narrows.model.errors import NarrowsError
from narrows_loadgen.ports import Port


@click.command()
@click.option("--no-grafana", is_flag=True, help="Leave Grafana out, where its image is absent.")
@click.option(
    "--flink", is_flag=True, help="Check the profile flink instead, with the cloud alone."
)
def main(no_grafana: bool, flink: bool) -> None:
    """Build the Compose stack, put it through outages, and remove it again.

    It uses the engine that `docker` uses, which must run on this machine.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    fronts = (f"{site}{kind}" for site in (*SITES, "box") for kind in ("", "-postgres"))
    reserved = {name: Port() for name in (*fronts, "grafana")}
    ports = {name: port.address.rpartition(":")[2] for name, port in reserved.items()}
    log = Path(tempfile.mkdtemp(prefix="narrows-check-"), "containers.log")
    click.echo(f"The containers' output goes to {log}")
    began = time.monotonic()
    try:
        stack = Flink(ports) if flink else Stack(ports, ["grafana"] if no_grafana else [], log)
        checks = {check.__name__: check for check in stack.checks()}
        if isinstance(stack, Stack):
            checks["use_the_tools"] = partial(use_the_tools, stack, ports["cloud-postgres"])
            checks["add_a_box"] = partial(add_a_box, stack, ports, log)

        with stack.compose.removed_afterwards(log):
            for name, check in checks.items():
                click.echo(f"{name.replace('_', ' '):<18}", nl=False)
                started, found = time.monotonic(), check()
                click.echo(f"{time.monotonic() - started:4.0f} s  {found}")
    except (NarrowsError, httpx.HTTPError, OSError) as error:
        click.echo("failed")
        raise click.ClickException(str(error)) from error
    click.echo(f"All {len(checks)} checks passed in {time.monotonic() - began:.0f} s.")


if __name__ == "__main__":
    main()
