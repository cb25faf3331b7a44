"""The record of each copy that this site has made: why, at what cost, and what it has saved."""

import threading
from bisect import bisect_left
from collections import OrderedDict, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from itertools import count

from pydantic import BaseModel

from narrows.model.coverage import Ranges
from narrows.model.replication import Strategy
from narrows_datastore.replication.replica import Origin
from narrows_datastore.replication.rollup_copy import RollupCopy
from narrows_datastore.storage.catalog import Catalog
from narrows_datastore.storage.partition import Partition

MAX_COPIES = 10_000
HALF_LIFE_S = 86_400
# What time and tags count for, beside a field, when a saving is shared among copies.
_KEYS_WEIGHT = 0.01


class Copy(BaseModel):
    """Sizes are bytes on the link, and times are epoch seconds."""

    child: str
    origin: Origin
    name: str
    ranges: Ranges
    fields: tuple[str, ...]
    widened: bool
    """It added fields to rows that were held."""
    rollup: bool = False
    at: float
    strategy: Strategy
    pinned: bool
    threshold: float | None
    notes: tuple[str, ...]
    shipped: int
    result: int
    """What it went in place of."""
    cost: int

    held: Ranges
    """Those of its commits that have been neither evicted nor copied afresh."""
    evicted: bool = False
    saved: float = 0
    reads: int = 0
    worth: float
    """The bytes that have been read from its rows, fading with age, as at `read_at`."""
    read_at: float

    def worth_at(self, now: float) -> float:
        return float(self.worth * 0.5 ** (max(0, now - self.read_at) / HALF_LIFE_S))


class Copies:
    """Thread-safe. Past its limit, it forgets the copies that have gone unread the longest."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._lock = threading.Lock()
        saved = catalog.rows("SELECT number, entry FROM copies")
        loaded = ((number, Copy.model_validate_json(entry)) for number, entry in saved)
        self._copies = OrderedDict(sorted(loaded, key=lambda item: item[1].read_at))
        self._numbers = count(max(self._copies, default=0) + 1)
        self._unsaved: set[int] = set()

    def all(self) -> list[Copy]:
        """The latest first."""
        with self._lock:
            return [copy.model_copy() for _, copy in sorted(self._copies.items(), reverse=True)]

    def names_held(self, key: str) -> set[str]:
        with self._lock:
            return {c.name for c in self._copies.values() if c.held and c.origin[1] == key}

    def add(self, copy: Copy) -> None:
        if not copy.widened:
            self.release(copy.origin, copy.ranges, evicted=False, rollup=copy.rollup)
        with self._lock:
            self._copies[number := next(self._numbers)] = copy
            self._unsaved.add(number)
            if len(self._copies) > MAX_COPIES:
                self._unsaved.add(self._copies.popitem(last=False)[0])

    def release(
        self,
        origin: Origin,
        ranges: Ranges,
        *,
        evicted: bool,
        fields: Set[str] | None = None,
        rollup: bool = False,
    ) -> None:
        """With `fields`, only the copies that brought nothing else are gone."""
        with self._lock:
            for number, copy in self._of(origin).items():
                gone = fields is None or (copy.fields and fields >= set(copy.fields))
                if gone and copy.rollup == rollup and (held := copy.held - ranges) != copy.held:
                    copy.held, copy.evicted = held, evicted
                    self._unsaved.add(number)

    def credit(
        self, origin: Origin, saved: Mapping[Partition, float], read: Collection[str], now: float
    ) -> list[tuple[Copy, float]]:
        """Share what each replica has saved among the copies that brought the columns `read`."""
        with self._lock:
            copies, shares = self._of(origin), defaultdict[int, float](float)
            weights = defaultdict[Partition, dict[int, float]](dict)
            for number, replica, commits in _overlaps(copies, list(saved)):
                copy = copies[number]
                columns = sum(field in read for field in copy.fields)
                if weight := commits * (columns + _KEYS_WEIGHT * (not copy.widened)):
                    weights[replica][number] = weights[replica].get(number, 0) + weight
            for replica, of_copies in weights.items():
                total = sum(of_copies.values())
                for number, weight in of_copies.items():
                    shares[number] += saved[replica] * weight / total
            for number, size in shares.items():
                copy = copies[number]
                copy.saved, copy.reads = copy.saved + size, copy.reads + 1
                copy.worth, copy.read_at = copy.worth_at(now) + size, now
                self._copies.move_to_end(number)
                self._unsaved.add(number)
            return [(copies[number], size) for number, size in shares.items()]

    def worths(
        self, replicas: Mapping[Origin, Sequence[Partition]], now: float
    ) -> dict[str, float]:
        """By file."""
        by_origin, worths = (
            defaultdict[Origin, dict[int, Copy]](dict),
            defaultdict[str, float](float),
        )
        with self._lock:
            for number, copy in self._copies.items():
                by_origin[copy.origin][number] = copy
            for origin, some in replicas.items():
                for number, replica, commits in _overlaps(by_origin[origin], some):
                    copy = self._copies[number]
                    worths[replica.file] += copy.worth_at(now) * commits / copy.held.count_all()
        return worths

    def save(self) -> None:
        with self._lock:
            unsaved, self._unsaved = self._unsaved, set()
            rows = [(n, self._copies[n].model_dump_json()) for n in unsaved if n in self._copies]
        if unsaved:
            with self._catalog.transaction() as db:
                db.executemany("DELETE FROM copies WHERE number = ?", [(n,) for n in unsaved])
                db.executemany("INSERT INTO copies VALUES (?, ?)", rows)

    def _of(self, origin: Origin) -> dict[int, Copy]:
        return {number: copy for number, copy in self._copies.items() if copy.origin == origin}


def _overlaps(
    copies: Mapping[int, Copy], replicas: Sequence[Partition]
) -> Iterator[tuple[int, Partition, int]]:
    """A copy's number, a file of its kind, and a count of commits that they share."""
    by_kind = defaultdict[bool, list[tuple[int, int, Partition]]](list)
    for span in sorted(((*s, one) for one in replicas for s in one.ranges), key=lambda s: s[0]):
        by_kind[isinstance(span[2], RollupCopy)].append(span)
    for number, copy in copies.items():
        spans = by_kind[copy.rollup]
        for first, last in copy.held:
            index = bisect_left(spans, first, key=lambda span: span[1])
            while index < len(spans) and spans[index][0] <= last:
                start, end, replica = spans[index]
                yield number, replica, min(end, last) - max(start, first) + 1
                index += 1
