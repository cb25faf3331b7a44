"""How much of this site's data exists nowhere else, by what its parent last said that it holds."""

import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from pydantic import BaseModel

from narrows.model.coverage import Ranges
from narrows.model.names import fold
from narrows_datastore.messages import Want
from narrows_datastore.storage.catalog import Catalog
from narrows_datastore.storage.partition import Partition
from narrows_datastore.storage.store import Store
from narrows_datastore.storage.stream import Stream


class _Copied(BaseModel, frozen=True):
    ranges: Ranges = Ranges()
    followed: bool = False
    """The parent copies every partition."""
    version: int = 0
    """The last overwrite or removal that they reflect."""
    pins: tuple[Want, ...] = ()
    """Those of all columns."""


class _Uncopied(NamedTuple):
    rows: float
    size: float
    oldest_us: int


def _uncopied(partitions: Sequence[Partition], copied: Ranges) -> _Uncopied:
    """At least one of them must have a commit that is not copied."""
    shares = [
        (lacking.count_all() / one.ranges.count_all(), one.contents)
        for one in partitions
        if (lacking := one.ranges - copied)
    ]
    return _Uncopied(
        sum(share * contents.rows for share, contents in shares),
        sum(share * contents.size for share, contents in shares),
        min(contents.spans[-1][1] for _, contents in shares),
    )


def held_by_parent(catalog: Catalog, key: str) -> Ranges:
    """The commits that it holds in full, as last saved. This may block."""
    return _saved(catalog).get(key, _Copied()).ranges


def _saved(catalog: Catalog) -> dict[str, _Copied]:
    saved = catalog.rows("SELECT stream, copied FROM exposure")
    return {key: _Copied.model_validate_json(copied) for key, copied in saved}


class Exposure(Collector):
    """Thread-safe."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._unsaved: set[str] = set()
        self._copied = _saved(store.catalog)

    def note(self, key: str, ranges: Ranges, version: int, pins: Sequence[Want]) -> None:
        whole = tuple(pin for pin in pins if pin.fields is None)
        copied = _Copied(ranges=ranges, followed=Want() in pins, version=version, pins=whole)
        with self._lock:
            if copied != self._copied.get(key):
                self._copied[key] = copied
                self._unsaved.add(key)

    def held(self, stream: str) -> Ranges:
        return self._copied.get(fold(stream), _Copied()).ranges

    def version(self, key: str) -> int:
        return self._copied.get(key, _Copied()).version

    def archived(self, key: str, stream: Stream, files: Iterable[Partition]) -> Ranges:
        """The commits of these files that the parent keeps, with all their rows as they now are."""
        copied = self._copied.get(key, _Copied())
        lost = Ranges.union(commits for seq, commits in stream.overwrites if seq > copied.version)
        pinned = (f.ranges for f in files if any(p.meets(f.contents.spans) for p in copied.pins))
        return Ranges.union([(Ranges.union(pinned) & copied.ranges) - lost, stream.aged.handed])

    def save(self) -> None:
        with self._lock:
            unsaved, self._unsaved = self._unsaved, set()
            rows = [(key, self._copied[key].model_dump_json()) for key in unsaved]
        if rows:
            with self._store.catalog.transaction() as db:
                db.executemany("REPLACE INTO exposure VALUES (?, ?)", rows)

    def collect(self) -> Iterator[Metric]:
        rows, size, parts = 0.0, 0.0, []
        for key, stream in self._store.streams.items():
            copied = self._copied.get(key, _Copied())
            rows, size = rows + stream.head.rows, size + stream.head.size
            for block in stream.offered.blocks:
                if not block.ranges.meets(copied.ranges):
                    parts.append((copied, block.derived(_uncopied, Ranges())))
                elif block.ranges - copied.ranges:
                    parts.append((copied, _uncopied(block.files, copied.ranges)))
        rows += sum(part.rows for _, part in parts)
        size += sum(part.size for _, part in parts)
        oldest_us = [part.oldest_us for copied, part in parts if copied.followed]
        lag_s = max(0, time.time() - min(oldest_us) / 1e6) if oldest_us else 0
        for name, meaning, value in (
            ("uncopied_rows", "This site's rows that its parent does not hold.", round(rows)),
            ("uncopied_bytes", "What those rows take here.", round(size)),
            ("replication_lag_seconds", "The age of the oldest partition due to be copied.", lag_s),
        ):
            yield GaugeMetricFamily(f"narrows_{name}", meaning, value)
