"""`narrows bench gossip`."""

import json
import os
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

import click

from narrows_loadgen.bench.machine import this_machine
from narrows_loadgen.processes import wait_until
from narrows_loadgen.scratch import scratch_folder

if TYPE_CHECKING:
    from narrows_loadgen.site import Site

_SITES, _WITHIN_S = 5, 120


@click.command("gossip")
@click.option("--rounds", type=click.IntRange(1, 20), default=5, show_default=True)
@click.option(
    "--epoch", type=click.FloatRange(0.05, 5), default=1.0, show_default=True, metavar="SECONDS"
)
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
def command(rounds: int, epoch: float, as_json: bool) -> None:
    """How soon five sites in a chain agree again, and what their links carry at rest."""
    spans, rest = measure(rounds, epoch)
    if as_json:
        report = {"machine": this_machine(), "seconds": spans, "link_bytes_per_s": rest}
        click.echo(json.dumps(report, indent=2))
        return
    click.echo(this_machine())
    for event, some in spans.items():
        click.echo(f"After {event}: {', '.join(f'{span:.1f}' for span in some)} s")
    click.echo(f"One link at rest: {rest:.0f} bytes a second")


def measure(rounds: int, epoch_s: float) -> tuple[dict[str, list[float]], float]:
    """No site can be dialled but by the next, so news has four hops to go."""
    from narrows_loadgen.fleet import Fleet
    from narrows_loadgen.wire import Wire

    with scratch_folder("narrows-bench-") as folder, Fleet(folder) as fleet, ExitStack() as stack:
        sites, wires = list["Site"](), list[Wire]()
        for number in range(_SITES):
            wires += [stack.enter_context(Wire(sites[-1]))] if sites else []
            peers = wires[-1].url if wires else None
            sites.append(
                fleet.start(
                    f"site-{number}", peers=peers, peer_url="none", gossip_interval_s=epoch_s
                )
            )
        values, spans, last = dict[str, float](), dict[str, list[float]](), sites[-1]

        def put(site: "Site", value: float) -> None:
            values[site.name] = value
            site.http.put(f"{site.url}/v1/gossip/load", json={"value": value}).raise_for_status()

        def timed(event: str, cause: Callable[[], object], *groups: Sequence["Site"]) -> None:
            began = time.monotonic()
            cause()
            for group in groups:
                _await_sum(group, sum(values[site.name] for site in group))
            spans.setdefault(event, []).append(time.monotonic() - began)

        def send(number: int) -> Callable[[], None]:
            return lambda: os.kill(last.pid_of("gossip"), number)

        for site in sites:
            put(site, 1)
        _await_sum(sites, _SITES)
        for number in range(rounds):
            timed("a change", lambda: put(last, values[last.name] + 1), sites)
            timed("a kill", last.kill, sites[:-1])
            timed("a restart", last.restart, sites)
            timed("a freeze", send(signal.SIGSTOP), sites[:-1])
            timed("a thaw", send(signal.SIGCONT), sites)
            timed("a partition", wires[1].cut, sites[:2], sites[2:])
            put(sites[0], 10 + number)
            timed("its end", wires[1].mend, sites)
        time.sleep(10 * epoch_s)
        before = wires[1].up + wires[1].down
        time.sleep(resting_s := 60 * epoch_s)
        return spans, (wires[1].up + wires[1].down - before) / resting_s


def _await_sum(sites: Sequence["Site"], total: float) -> None:
    def agree() -> bool:
        found = (site.http.get(f"{site.url}/v1/gossip/load").json() for site in sites)
        return all((one.get("count"), one.get("sum")) == (len(sites), total) for one in found)

    wait_until(agree, _WITHIN_S, lambda: f"The sites did not agree within {_WITHIN_S} s.", 0.05)
