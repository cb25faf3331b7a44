"""Keeps replicas within their share of the disk, by evicting those that save the least."""

import asyncio
import shutil
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, suppress

from narrows.model.errors import NarrowsError, Unavailable
from narrows_datastore.holdings import Holdings
from narrows_datastore.messages import Bar
from narrows_datastore.metrics import Metrics
from narrows_datastore.replication.copies import Copies
from narrows_datastore.replication.eviction import Candidate, bars, candidate, weakest
from narrows_datastore.replication.outbox import MAX_OUTBOX_BYTES
from narrows_datastore.replication.policies import Stance
from narrows_datastore.replication.replica import Origin, Replica
from narrows_datastore.storage.files import DamagedFile

_TICK_S, _RANK_EVERY_S = 1, 5
_VOUCH_WITHIN_S, _ASK_AGAIN_AFTER_S = 10, 30


class NoRoom(Unavailable):
    def __init__(self) -> None:
        super().__init__(
            "There is no room for another replica. Raise max_replica_bytes, or free some disk."
        )


class Quota:
    """Only what can be fetched again is evicted, so its origin is asked first."""

    def __init__(
        self,
        holdings: Holdings,
        copies: Copies,
        stance: Callable[[str, str], Stance],
        vouch: Callable[[str, Origin, float], Awaitable[bool]],
        metrics: Metrics,
    ) -> None:
        """`vouch` asks, through a child and within a time, what an origin has lost."""
        self.reachable: Mapping[str, str] = {}
        """The connected sites below, each with the child that leads to it."""
        self.bars: tuple[Bar, ...] = ()
        self._holdings = holdings
        self._settings = holdings.store.settings
        self._copies = copies
        self._stance = stance
        self._vouch = vouch
        self._metrics = metrics
        self._lock = asyncio.Lock()
        self._evictable = 0
        self._silent_until: dict[Origin, float] = {}
        self._ranked_for: tuple[object, object, float] = (None, None, 0)

    def room(self) -> int:
        """Replicas are only a cache, so they stop well before the disk would refuse a write."""
        disk = shutil.disk_usage(self._holdings.store.files.folder).free
        return min(disk - 2 * self._settings.min_free_bytes, self._free() + self._evictable)

    def reconsider(self) -> None:
        """Call this when the pins have changed."""
        self._ranked_for = (None, None, 0)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_TICK_S)
            held, reachable, at = self._ranked_for
            unchanged = held is self._holdings.replicas.held and reachable is self.reachable
            if not unchanged or time.monotonic() > at + _RANK_EVERY_S:
                with suppress(Unavailable):
                    async with self.admitting(0):
                        pass

    @asynccontextmanager
    async def admitting(self, size: int, spared: Collection[str] = ()) -> AsyncIterator[None]:
        """The block may add `size` bytes. If they cannot fit, NoRoom comes before evicting."""
        async with self._lock:
            try:
                await self._make_room(size, spared)
                yield
            finally:
                await self._take_stock()

    async def _make_room(self, size: int, spared: Collection[str]) -> None:
        asked = set[Origin]()
        while (excess := size - self._free()) > 0:
            ranked = await asyncio.to_thread(self._rank)
            victims = weakest((one for one in ranked if one.replica.file not in spared), excess)
            if not victims or (size and sum(one.size for one in victims) < excess):
                raise NoRoom
            of_rows = (one.origin for one in victims if isinstance(one.replica, Replica))
            if doubted := set(of_rows) - asked:
                asked |= doubted
                await asyncio.gather(*map(self._ask, doubted))
            else:
                await asyncio.to_thread(self._evict, victims)

    async def _ask(self, origin: Origin) -> None:
        """A loss shows only then, and makes an archive of what was a replica."""
        with suppress(NarrowsError, TimeoutError):
            async with asyncio.timeout(_VOUCH_WITHIN_S):
                child = self.reachable.get(origin[0])
                if child and await self._vouch(child, origin, _VOUCH_WITHIN_S):
                    self._silent_until.pop(origin, None)
                    return
        self._silent_until[origin] = time.monotonic() + _ASK_AGAIN_AFTER_S

    async def _take_stock(self) -> None:
        self._ranked_for = self._holdings.replicas.held, self.reachable, time.monotonic()
        ranked = await asyncio.to_thread(self._rank) if self._free() < MAX_OUTBOX_BYTES else []
        self._evictable = sum(one.size for one in ranked)
        self.bars = bars(max(0, self._free()), ranked, MAX_OUTBOX_BYTES)

    def _free(self) -> int:
        return self._settings.max_replica_bytes - self._holdings.replicas.size

    def _rank(self) -> list[Candidate]:
        """The weakest first."""
        reachable, now = self.reachable, time.monotonic()
        held = self._holdings.replicas.held
        worths = self._copies.worths(
            {o: [*h.live, *h.rollups] for o, h in held.items()}, time.time()
        )
        found: list[Candidate | None] = []
        for origin, some in held.items():
            found += [candidate(origin, one, (), worths[one.file]) for one in some.rollups]
            if origin[0] in reachable and self._silent_until.get(origin, now) <= now:
                pins = self._stance(reachable[origin[0]], origin[1]).pins
                found += [candidate(origin, one, pins, worths[one.file]) for one in some.live]
        return sorted(filter(None, found), key=lambda one: one.value)

    def _evict(self, victims: Sequence[Candidate]) -> None:
        replicas = self._holdings.replicas
        for _, _, origin, replica, fields in victims:
            try:
                if fields and isinstance(replica, Replica):
                    replicas.narrow(origin, replica, fields)
            except DamagedFile:
                fields = None
            if not fields:
                replicas.discard(origin, {replica.file})
            rollup = not isinstance(replica, Replica)
            self._copies.release(origin, replica.ranges, evicted=True, fields=fields, rollup=rollup)
            self._metrics.evictions.inc()
