"""Keeps replicas within their share of the disk, by evicting those that save the least."""

import shutil
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from narrows.model.coverage import Ranges
from narrows_datastore.holdings import Holdings
from narrows_datastore.messages import Bar
from narrows_datastore.metrics import Metrics
from narrows_datastore.replication.copies import Copies
from narrows_datastore.replication.outbox import MAX_OUTBOX_BYTES
from narrows_datastore.replication.policies import Stance
from narrows_datastore.replication.replica import Origin, Replica

_RANK_EVERY_S = 5
_BAR_STEP = 4


class _Ranked(NamedTuple):
    value: float
    """Bytes read from it of late, for each byte of disk."""
    origin: Origin
    replica: Replica


class Quota:
    """Only what can be fetched again is evicted: no archive, and nothing of a site that is down."""

    def __init__(
        self,
        holdings: Holdings,
        copies: Copies,
        stance: Callable[[str, str], Stance],
        metrics: Metrics,
    ) -> None:
        self.reachable: Mapping[str, str] = {}
        """The connected sites below, each with the child that leads to it."""
        self.bars: tuple[Bar, ...] = ()
        self._holdings = holdings
        self._settings = holdings.store.settings
        self._copies = copies
        self._stance = stance
        self._metrics = metrics
        self._lock = threading.Lock()
        self._evictable = 0
        self._ranked_for: tuple[object, object, float] = (None, None, 0)

    def room(self) -> int:
        """Replicas are only a cache, so they stop well before the disk would refuse a write."""
        disk = shutil.disk_usage(self._holdings.store.files.folder).free
        return min(disk - 2 * self._settings.min_free_bytes, self._free() + self._evictable)

    def enforce(self, newcomer: str = "") -> None:
        """This may block. The file `newcomer` has earned its place, and goes last."""
        replicas = self._holdings.replicas
        with self._lock:
            if self._free() >= MAX_OUTBOX_BYTES:
                self._evictable, self.bars = 0, ()
                return
            held, reachable, at = self._ranked_for
            fresh = time.monotonic() < at + _RANK_EVERY_S
            if fresh and held is replicas.held and reachable is self.reachable:
                return
            ranked = sorted(
                self._rank(), key=lambda one: (one.replica.file != newcomer, -one.value)
            )
            excess, victims = -self._free(), defaultdict[Origin, list[Replica]](list)
            while excess > 0 and ranked:
                _, origin, replica = ranked.pop()
                victims[origin].append(replica)
                excess -= replica.contents.size
            for origin, some in victims.items():
                replicas.discard(origin, {one.file for one in some})
                self._copies.release(origin, Ranges.union(one.ranges for one in some), evicted=True)
                self._metrics.evictions.inc(len(some))
            self._evictable = sum(one.replica.contents.size for one in ranked)
            self.bars = _bars(max(0, self._free()), sorted(ranked, key=lambda one: one.value))
            self._ranked_for = replicas.held, self.reachable, time.monotonic()

    def reconsider(self) -> None:
        """Call this when the pins have changed."""
        self._ranked_for = (None, None, 0)

    def _free(self) -> int:
        return self._settings.max_replica_bytes - self._holdings.replicas.size

    def _rank(self) -> list[_Ranked]:
        loose, reachable = {}, self.reachable
        for (site, key), held in self._holdings.replicas.held.items():
            if site in reachable:
                pins = self._stance(reachable[site], key).pins
                loose[site, key] = [
                    one for one in held.live if not any(p.meets(one.contents.spans) for p in pins)
                ]
        worths = self._copies.worths(loose, time.time())
        return [
            _Ranked(worths[replica.file] / replica.contents.size, origin, replica)
            for origin, some in loose.items()
            for replica in some
        ]


def _bars(free: int, weakest_first: Sequence[_Ranked]) -> tuple[Bar, ...]:
    """A few steps, rounded, since they go with every request."""
    bars, freed, told = [Bar(free, 0)], 0, 0
    for one in weakest_first:
        freed += one.replica.contents.size
        if told < MAX_OUTBOX_BYTES and (freed >= _BAR_STEP * told or one is weakest_first[-1]):
            bars.append(Bar(free + (told := freed), float(f"{one.value:.2g}")))
    return tuple(bars) if freed else ()
