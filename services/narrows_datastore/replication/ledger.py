"""The access ledger: the result bytes that this site has shipped from rows its parent lacks.

An entry is keyed by a sequence number, so it follows its rows through sealing and compaction.
"""

import threading
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import orjson

from narrows.model.coverage import Ranges
from narrows_datastore.storage.catalog import Catalog


class Ledger:
    """Thread-safe. It is saved behind the queries: a crash forgets their last second."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._lock = threading.Lock()
        self._unsaved: set[str] = set()
        self._shipped = defaultdict[str, dict[int, float]](dict)
        for key, entries in catalog.rows("SELECT stream, shipped FROM ledger"):
            self._shipped[key] = dict(orjson.loads(entries))

    def shipped(self, key: str, pieces: Iterable[Ranges]) -> list[float]:
        with self._lock:
            entries = dict(self._shipped.get(key, {}))
        seqs = sorted(entries)
        return [sum(entries[seq] for seq in _within(seqs, ranges)) for ranges in pieces]

    def charge(self, key: str, charges: Mapping[int, float]) -> None:
        """Add bytes, each at the first sequence number of the piece that they came from."""
        with self._lock:
            entries = self._shipped[key]
            for seq, size in charges.items():
                entries[seq] = entries.get(seq, 0) + size
                self._unsaved.add(key)

    def settle(self, key: str, copied: Ranges) -> None:
        """Forget what has been copied, so that a replica that goes stale is earned afresh."""
        with self._lock:
            entries = self._shipped.get(key, {})
            for seq in _within(sorted(entries), copied):
                del entries[seq]
                self._unsaved.add(key)

    def save(self) -> None:
        with self._lock:
            unsaved, self._unsaved = self._unsaved, set()
            rows = [(key, orjson.dumps([*self._shipped[key].items()]).decode()) for key in unsaved]
        if rows:
            with self._catalog.transaction() as db:
                db.executemany("REPLACE INTO ledger VALUES (?, ?)", rows)


def _within(seqs: Sequence[int], ranges: Ranges) -> list[int]:
    spans = (seqs[bisect_left(seqs, first) : bisect_right(seqs, last)] for first, last in ranges)
    return [seq for span in spans for seq in span]
