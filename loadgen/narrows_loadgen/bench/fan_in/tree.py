"""A root that is started as a user would, and more sites below it than would fit that way."""

import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from narrows.runtime.open_files import allow_many_files
from narrows_loadgen.bench.fan_in.hosts import Hosts
from narrows_loadgen.fleet import Fleet, Site
from narrows_loadgen.processes import wait_until
from narrows_loadgen.site import SERVICES
from narrows_loadgen.warm import Starter

_PERMITS = "tables,resources,retention,below"
_WITHIN_S, _POLL_S = 300, 0.2


class Tree:
    def __init__(self, fleet: Fleet, starter: Starter) -> None:
        self.root = fleet.start("root")
        self.middles: list[Site] = []
        self.leaves: list[Site] = []
        start = partial(fleet.start, wait=False, services=",".join(SERVICES), parent_may=_PERMITS)
        self._start_middle = partial(start, start=starter.start)
        self._start_leaf = partial(start, start=Hosts(starter.start).start)

    @property
    def below(self) -> list[Site]:
        return self.middles + self.leaves

    def join(self, leaves: int, middles: int) -> None:
        """Two at a time, so that the root sees many small changes."""
        for number in range(middles):
            self.middles.append(self._start_middle(f"middle-{number:03}", parent=self.root))
            self.middles[-1].wait_ready()
        parents = self.middles or [self.root]
        for number in range(leaves):
            parent = parents[number % len(parents)]
            self.leaves.append(self._start_leaf(f"site-{number:03}", parent=parent))
            self.leaves[max(0, number - 1)].wait_ready()
        self.leaves[-1].wait_ready()
        self.await_links()

    def await_links(self) -> None:
        await_each(self.below, "a link", lambda site: (up := site.links().uplink) and up.connected)
        self.await_connected(self.below)

    def await_connected(self, sites: Iterable[Site]) -> None:
        """Until the root sees just these."""
        names = {site.name for site in sites}
        await_each(
            [self.root],
            f"just {len(names)} sites connected",
            lambda root: {one.name for one in root.links().sites if one.connected} == names,
        )

    def at_each_leaf(self, do: Callable[[Site], object]) -> None:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(do, self.leaves))


def await_each(sites: Iterable[Site], what: str, has: Callable[[Site], object]) -> None:
    """Ask the sites below where they can tell, so that waiting costs the root nothing."""
    deadline = time.monotonic() + _WITHIN_S
    for site in sites:
        failure = partial("{} does not have {} after {} s.".format, site.name, what, _WITHIN_S)
        wait_until(partial(has, site), deadline - time.monotonic(), failure, _POLL_S)


@contextmanager
def open_tree(folder: Path) -> Iterator[Tree]:
    # This process holds four descriptors for each site.
    allow_many_files()
    with closing(Starter(templates=1)) as starter, Fleet(folder) as fleet:
        yield Tree(fleet, starter)
