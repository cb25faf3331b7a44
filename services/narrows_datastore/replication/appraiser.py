"""Works out, after a query has been answered, what the replicas that it read have saved.

That takes running the fragment on them as their origin would have. Without it, the trace would end
for each partition at its copy, and no strategy could learn that copying sooner pays.
"""

import asyncio
import logging
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from typing import NamedTuple

from narrows.model.coverage import Ranges
from narrows.model.errors import NarrowsError
from narrows.runtime.tasks import Signal
from narrows_datastore import messages
from narrows_datastore.feeds.journal import Journal
from narrows_datastore.fragment import Fragment
from narrows_datastore.holdings import Holdings
from narrows_datastore.jobs import Appraise, FileSource, Input
from narrows_datastore.messages import Read
from narrows_datastore.metrics import Metrics
from narrows_datastore.query.inputs import replica_sources, rollup_sources
from narrows_datastore.query.remembered import shape_of
from narrows_datastore.replication.copies import Copies
from narrows_datastore.replication.policies import Stance
from narrows_datastore.replication.pricing import Pricing
from narrows_datastore.replication.replica import Held, Origin, cut, holding
from narrows_datastore.storage.partition import Partition
from narrows_datastore.workers import Workers

log = logging.getLogger(__name__)

MAX_WAITING = 1024
_MAX_SHAPES = 4096
# It rests three times as long as it has worked, and gives way to queries for a while.
_REST_FACTOR = 3
_GIVE_WAY_S, _LOOK_EVERY_S = 2, 0.02


class Spared(NamedTuple):
    """A fragment ran here on these commits, and so not below."""

    child: str
    origin: Origin
    fragment: Fragment
    ranges: Ranges
    rolled_up: bool = False
    """It read copies of their rollups."""


class Appraiser:
    def __init__(
        self,
        holdings: Holdings,
        workers: Workers,
        copies: Copies,
        journal: Journal,
        stance: Callable[[str, str], Stance],
        metrics: Metrics,
    ) -> None:
        self._holdings = holdings
        self._workers = workers
        self._copies = copies
        self._journal = journal
        self._stance = stance
        self._metrics = metrics
        self._pricing = Pricing()
        self._waiting: dict[Hashable, tuple[Spared, int]] = {}
        self._added = Signal()
        # A grouped result would have been remembered, so each commit spares it only once.
        self._grouped: OrderedDict[tuple[Origin, str], Ranges] = OrderedDict()

    def note(self, spared: Iterable[Spared]) -> None:
        for one in spared:
            key = one.origin, one.ranges, one.rolled_up, messages.encode(one.fragment)
            if key in self._waiting or len(self._waiting) < MAX_WAITING:
                self._waiting[key] = one, self._waiting.get(key, (one, 0))[1] + 1
                self._added.notify()
            else:
                self._metrics.unappraised.inc()

    async def run(self) -> None:
        while True:
            await self._added.until(lambda: self._waiting, None)
            patience = time.monotonic() + _GIVE_WAY_S
            await asyncio.sleep(_LOOK_EVERY_S)
            while self._workers.is_busy and time.monotonic() < patience:  # noqa: ASYNC110
                await asyncio.sleep(_LOOK_EVERY_S)
            started = time.monotonic()
            spared, times = self._waiting.pop(next(iter(self._waiting)))
            try:
                async with asyncio.timeout(self._holdings.store.settings.query_timeout_s):
                    await self._appraise(spared, times)
            except (NarrowsError, TimeoutError) as error:
                log.debug("Cannot tell what the replicas of %r saved: %r", spared.origin, error)
                self._metrics.unappraised.inc(times)
            await asyncio.sleep(_REST_FACTOR * (time.monotonic() - started))

    async def _appraise(self, spared: Spared, times: int) -> None:
        child, origin, fragment, ranges, _ = spared
        shape = origin, shape_of(fragment)
        known = self._grouped.get(shape, Ranges())
        with self._holdings.view() as view:
            if not (sources := _read(view.held.get(origin, Held()), spared, ranges - known)):
                return
            numbered = (replace(s, piece=n) for n, s in enumerate(sources))
            result = await self._workers.run(Appraise(Input(fragment, tuple(numbered))))
        price = again = self._pricing.price(result.payload)
        self._pricing.sent([result.payload])
        if fragment.grouped and not result.overflowed:
            self._grouped[shape], again = Ranges.union([known, ranges]), 0
            if len(self._grouped) > _MAX_SHAPES:
                self._grouped.popitem(last=False)
        elif not result.overflowed:
            again = self._pricing.price(result.payload)
        for size in filter(None, [price, *[again] * (times - 1)]):
            saved = {sources[n].partition: size * share for n, share in result.shares.items()}
            await self._credit(child, origin, fragment, saved)

    async def _credit(
        self, child: str, origin: Origin, fragment: Fragment, saved: dict[Partition, float]
    ) -> None:
        self._metrics.replica_saved.inc(sum(saved.values()))
        credits = await asyncio.to_thread(
            self._copies.credit, origin, saved, fragment.reads, time.time()
        )
        reads = [Read(copy.name, copy.cost, round(size)) for copy, size in credits if round(size)]
        self._journal.add_reads(child, origin[1], self._stance(child, origin[1]).strategy, reads)


def _read(held: Held, spared: Spared, ranges: Ranges) -> list[FileSource]:
    site, fragment = spared.origin[0], spared.fragment
    if spared.rolled_up:
        return rollup_sources(site, (one for one in held.rollups if not one.ranges - ranges))
    live = holding(held.live.with_commits(ranges), fragment.reads)
    read = (cut(one, part) for one in live if (part := one.ranges & ranges))
    return replica_sources(fragment, site, read)
