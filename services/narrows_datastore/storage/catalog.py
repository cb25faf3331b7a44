"""The SQLite catalog: the truth about everything that has left the write-ahead log."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from narrows.model.errors import NarrowsError, Unavailable

_TABLES = """
CREATE TABLE IF NOT EXISTS streams (stream TEXT PRIMARY KEY, state TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS partitions (
    file TEXT PRIMARY KEY, stream TEXT NOT NULL, entry TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS rollups (partition TEXT PRIMARY KEY, entry TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS receipts (
    stream TEXT, kind TEXT, name TEXT, at REAL NOT NULL, receipt TEXT NOT NULL,
    PRIMARY KEY (stream, kind, name));
CREATE INDEX IF NOT EXISTS receipts_by_age ON receipts (kind, at);
CREATE TABLE IF NOT EXISTS replicas (
    file TEXT PRIMARY KEY, site TEXT NOT NULL, stream TEXT NOT NULL, entry TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS completeness (
    site TEXT, stream TEXT, until INTEGER NOT NULL, PRIMARY KEY (site, stream));
CREATE TABLE IF NOT EXISTS children (site TEXT PRIMARY KEY, schemas TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS shipped (stream TEXT PRIMARY KEY, entries TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS copies (number INTEGER PRIMARY KEY, entry TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS exposure (stream TEXT PRIMARY KEY, copied TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS accesses (number INTEGER PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS cursors (feed TEXT PRIMARY KEY, place TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS reference_tables (
    name TEXT PRIMARY KEY, entry TEXT NOT NULL, content BLOB NOT NULL);
"""


class Catalog:
    def __init__(self, path: Path, *, exists: bool) -> None:
        """With `exists`, a new and empty catalog would disown the partitions, and is refused."""
        self._lock = threading.Lock()
        try:
            self._db = sqlite3.connect(path, check_same_thread=False, isolation_level=None)
            if exists and not self.rows("SELECT name FROM sqlite_master"):
                self._db.close()
                raise NarrowsError(f"There are partitions, but no catalog. Restore {path}.")
            self._db.executescript(f"PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; {_TABLES}")
        except sqlite3.Error as error:
            raise NarrowsError(
                f"Cannot open the catalog {path}: {error}. Free some disk, or restore the file."
            ) from error

    def rows(self, sql: str, *parameters: object) -> list[Any]:
        with self._lock:
            return self._db.execute(sql, parameters).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Durable when the block ends. Raises Unavailable where the disk refuses."""
        try:
            with self._lock, self._db:
                self._db.execute("BEGIN IMMEDIATE")
                yield self._db
        except sqlite3.OperationalError as error:
            raise Unavailable(f"Cannot write the catalog: {error}. Check the disk.") from error

    def close(self) -> None:
        with self._lock:
            self._db.close()
