"""The access ledger: the result bytes that this site has shipped from what its parent lacks.

An entry is keyed by a sequence number, so it follows its rows through sealing and compaction, and
by the fields that were read, which share its bytes equally. A rollup counts as one more field.
"""

import threading
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence

import orjson

from narrows.model.coverage import Coverage, Ranges
from narrows_datastore.replication.pieces import ROLLUP, Fields
from narrows_datastore.storage.catalog import Catalog

MAX_FIELD_SETS = 128

_Page = dict[Fields, dict[int, float]]


class Shipped:
    """One stream's entries, as they stood."""

    def __init__(self, page: _Page) -> None:
        self._entries = [(read, sorted(sizes), dict(sizes)) for read, sizes in page.items()]

    def of(self, ranges: Ranges, fields: Fields | None = None) -> float:
        """From these commits, for these fields or for all. Time and tags count with any."""
        total = 0.0
        for read, seqs, sizes in self._entries:
            if share := 1 if fields is None or not read else len(read & fields) / len(read):
                total += share * sum(sizes[seq] for seq in _within(seqs, ranges))
        return total


class Ledger:
    """Thread-safe. It is saved behind the queries: a crash forgets their last second."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._lock = threading.Lock()
        self._unsaved: set[str] = set()
        self._pages = defaultdict[str, _Page](dict)
        for key, page in catalog.rows("SELECT stream, entries FROM shipped"):
            self._pages[key] = {frozenset(read): dict(sizes) for read, sizes in orjson.loads(page)}

    def shipped(self, key: str) -> Shipped:
        with self._lock:
            return Shipped(self._pages.get(key, {}))

    def charge(self, key: str, charges: Mapping[tuple[int, Fields], float]) -> None:
        """Add bytes, each at the first sequence number of the piece that they came from."""
        with self._lock:
            page = self._pages[key]
            for (seq, read), size in charges.items():
                _add(page, read, seq, size)
                self._unsaved.add(key)
            while len(page) > MAX_FIELD_SETS:
                del page[min(page, key=lambda read: sum(page[read].values()))]

    def settle(self, key: str, copied: Coverage) -> None:
        """Forget what has been copied, so that a replica that is lost is earned afresh."""
        parts = [(copied.whole, Fields())]
        parts += [(lack.ranges, frozenset(lack.fields)) for lack in copied.lacks]
        with self._lock:
            page = self._pages.get(key, {})
            for read, sizes in list(page.items()):
                for ranges, lacked in parts:
                    if read and (read <= lacked or (lacked and read == ROLLUP)):
                        continue
                    for seq in _within(sorted(sizes), ranges):
                        size = sizes.pop(seq)
                        if owed := read & lacked:
                            _add(page, owed, seq, size * len(owed) / len(read))
                        self._unsaved.add(key)
                if not sizes:
                    del page[read]

    def settle_rollups(self, key: str, copied: Ranges) -> None:
        with self._lock:
            sizes = self._pages.get(key, {}).get(ROLLUP, {})
            for seq in _within(sorted(sizes), copied):
                del sizes[seq]
                self._unsaved.add(key)

    def save(self) -> None:
        with self._lock:
            unsaved, self._unsaved = self._unsaved, set()
            rows = [(key, _as_json(self._pages[key])) for key in unsaved]
        if rows:
            with self._catalog.transaction() as db:
                db.executemany("REPLACE INTO shipped VALUES (?, ?)", rows)


def entry_of(key: str, origin: str) -> str:
    """For a stream of a site further down. This site's own go by their key alone."""
    return f"{key}\n{origin}"


def _add(page: _Page, read: Fields, seq: int, size: float) -> None:
    sizes = page.setdefault(read, {})
    sizes[seq] = sizes.get(seq, 0) + size


def _as_json(page: _Page) -> str:
    return orjson.dumps([(sorted(read), [*sizes.items()]) for read, sizes in page.items()]).decode()


def _within(seqs: Sequence[int], ranges: Ranges) -> list[int]:
    spans = (seqs[bisect_left(seqs, first) : bisect_right(seqs, last)] for first, last in ranges)
    return [seq for span in spans for seq in span]
