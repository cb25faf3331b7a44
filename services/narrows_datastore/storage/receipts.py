"""Idempotency keys and source offsets: in memory while their rows are, then in the catalog."""

import sqlite3
import threading
from collections import defaultdict
from collections.abc import Iterable

from narrows_datastore.storage.catalog import Catalog
from narrows_datastore.storage.commit import Receipt


class Receipts:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._lock = threading.Lock()
        self._unsealed: defaultdict[str, dict[tuple[str, str], Receipt]] = defaultdict(dict)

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
            self._unsealed[stream].update({(r.kind, r.name): r for r in receipts})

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

    @staticmethod
    def expire_keys(db: sqlite3.Connection, before: float) -> None:
        db.execute("DELETE FROM receipts WHERE kind = 'key' AND at < ?", (before,))
