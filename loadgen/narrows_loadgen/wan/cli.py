"""`narrows wan`."""

import asyncio

import click

from narrows_loadgen.wan import control, flags
from narrows_loadgen.wan.clock import Clock
from narrows_loadgen.wan.line import Line
from narrows_loadgen.wan.relay import Relay
from narrows_loadgen.wan.schedule import Schedule
from narrows_loadgen.wan.server import serve

_control_port = click.option(
    "--control-port",
    type=click.IntRange(1, 2**16 - 1),
    metavar="PORT",
    default=8419,
    show_default=True,
    help="The loopback port on which the relay takes orders.",
)


@click.group("wan")
def command() -> None:
    """Emulate a slow, unreliable link between a site and its parent."""


@command.command()
@click.option(
    "--listen", type=flags.address, metavar="HOST:PORT", required=True, help="What the child dials."
)
@click.option(
    "--to", type=flags.address, metavar="HOST:PORT", required=True, help="The parent's port."
)
@click.option(
    "--bandwidth",
    type=flags.bits_per_s,
    metavar="RATE",
    default="unlimited",
    show_default=True,
    help="Each way, shared by all connections: 64kbit, 1.5mbit.",
)
@click.option(
    "--delay", type=flags.seconds, metavar="SPAN", default="0", help="Each way: 40ms, 0.3s."
)
@click.option(
    "--outage-every",
    type=flags.seconds,
    metavar="SPAN",
    default="0",
    help="The time from one silent outage to the next. Default: 0, for none.",
)
@click.option(
    "--outage-for",
    type=flags.seconds,
    metavar="SPAN",
    default="30s",
    show_default=True,
    help="How long each of them lasts.",
)
@_control_port
def run(
    listen: tuple[str, int],
    to: tuple[str, int],
    bandwidth: float,
    delay: float,
    outage_every: float,
    outage_for: float,
    control_port: int,
) -> None:
    """Relay TCP connections until Ctrl-C or SIGTERM."""
    if outage_every and not 0 < outage_for < outage_every:
        raise click.UsageError("--outage-for must be above 0 and shorter than --outage-every.")
    relay = Relay(to, Line(bandwidth, delay), Line(bandwidth, delay), Clock())
    schedule = Schedule(outage_every, outage_for) if outage_every else None
    ready = "Relaying {}:{} to {}:{}".format(*listen, *to)
    asyncio.run(serve(relay, listen, control_port, schedule, lambda: click.echo(ready, err=True)))


def _add_order(word: str, meaning: str) -> None:
    @command.command(word, help=meaning)
    @_control_port
    def give(control_port: int) -> None:
        click.echo(control.order(word, control_port))


_add_order("cut", "Drop every connection, and new ones until `mend`.")
_add_order("silence", "Pass nothing and tell neither end, until `mend`.")
_add_order("mend", "End a cut or a silence. A scheduled outage runs its course.")
_add_order("status", "Print the link's state and the bytes passed, as JSON.")
