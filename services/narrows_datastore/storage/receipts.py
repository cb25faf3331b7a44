"""Idempotency keys and source offsets: in memory while their rows are, then in the catalog."""

import sqlite3
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable

from narrows_datastore.storage.catalog import Catalog
from narrows_datastore.storage.commit import Receipt

_CLOCK = "keys"


class Receipts:
    def __init__(
        self, catalog: Catalog, clock: Callable[[], float], running_s: Callable[[], float]
    ) -> None:
        self._catalog = catalog
        self._clock, self._running_s = clock, running_s
        ((reached,),) = catalog.rows(
            "SELECT max(at) FROM (SELECT max(at) AS at FROM receipts WHERE kind = 'key' "
            "UNION ALL SELECT CAST(place AS REAL) FROM cursors WHERE feed = ?)",
            _CLOCK,
        )
        self._lead_s: float | None = None if reached is None else reached - running_s()
        self._lock = threading.Lock()
        self._unsealed: defaultdict[str, dict[tuple[str, str], Receipt]] = defaultdict(dict)

    def now(self) -> float:
        """The time by which keys age. It begins at the wall clock's, and passes only in a run.

        By the wall clock, a jump would expire a key whose write is still being retried.
        """
        with self._lock:
            if self._lead_s is None:
                self._lead_s = self._clock() - self._running_s()
            return self._lead_s + self._running_s()

    def find(self, stream: str, kind: str, name: str) -> Receipt | None:
        with self._lock:
            if receipt := self._unsealed.get(stream, {}).get((kind, name)):
                return receipt
        rows = self._catalog.rows(
            "SELECT receipt FROM receipts WHERE (stream, kind, name) = (?, ?, ?)",
            stream,
            kind,
            name,
        )
        return Receipt.model_validate_json(rows[0][0]) if rows else None

    def add(self, stream: str, receipts: Iterable[Receipt]) -> None:
        with self._lock:
            for receipt in receipts:
                self._unsealed[stream][receipt.kind, receipt.name] = receipt
                # One from the log may be later than all that the catalog knows.
                lead_s = receipt.at - self._running_s()
                self._lead_s = lead_s if self._lead_s is None else max(self._lead_s, lead_s)

    def save(self, db: sqlite3.Connection, stream: str, upto: int) -> None:
        """Write the receipts of commits up to `upto`, in the transaction that seals them.

        One that a later commit has replaced is left out: the log holds that commit.
        """
        with self._lock:
            due = [receipt for receipt in self._unsealed[stream].values() if receipt.seq <= upto]
        db.executemany(
            "INSERT OR REPLACE INTO receipts VALUES (?, ?, ?, ?, ?)",
            [(stream, r.kind, r.name, r.at, r.model_dump_json()) for r in due],
        )

    def release(self, stream: str, upto: int) -> None:
        """Drop from memory what `save` has written."""
        with self._lock:
            self._unsealed[stream] = {
                k: r for k, r in self._unsealed[stream].items() if r.seq > upto
            }

    @staticmethod
    def forget(db: sqlite3.Connection, stream: str) -> None:
        db.execute("DELETE FROM receipts WHERE stream = ?", (stream,))

    def expire_keys(self, db: sqlite3.Connection, window_s: float) -> None:
        now = self.now()
        db.execute("DELETE FROM receipts WHERE kind = 'key' AND at < ?", (now - window_s,))
        db.execute("REPLACE INTO cursors VALUES (?, ?)", (_CLOCK, repr(now)))
