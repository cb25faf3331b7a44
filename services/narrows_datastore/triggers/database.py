"""The triggers' own SQLite file, so that a seal or a compaction never holds up an alarm."""

import asyncio
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from narrows.model.errors import NarrowsError, Unavailable

T = TypeVar("T")

FILE = "triggers.sqlite"

# AUTOINCREMENT keeps the number of a deleted row from being given again.
_TABLES = """
BEGIN;
CREATE TABLE IF NOT EXISTS triggers (
    trigger TEXT PRIMARY KEY, subject TEXT NOT NULL, spec TEXT NOT NULL, position TEXT,
    state BLOB);
CREATE TABLE IF NOT EXISTS active (
    trigger TEXT, series TEXT, firing BLOB NOT NULL, stream TEXT, controller INTEGER NOT NULL,
    PRIMARY KEY (trigger, series));
CREATE TABLE IF NOT EXISTS firings (
    number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, stream TEXT NOT NULL,
    firing BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS queued (
    number INTEGER PRIMARY KEY AUTOINCREMENT, sink TEXT NOT NULL, target TEXT NOT NULL,
    stream TEXT NOT NULL, message BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS queued_by_lane ON queued (sink, target, number);
CREATE TABLE IF NOT EXISTS children (site TEXT PRIMARY KEY, last TEXT NOT NULL);
COMMIT;
"""


class Database:
    """Works on a thread of its own. A site that never has a trigger or a firing has no file."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE
        self._thread = ThreadPoolExecutor(1, "firings")
        self._on_disk = self._path.exists()
        try:
            self.connection = _open(self._path if self._on_disk else ":memory:")
        except sqlite3.Error as error:
            raise NarrowsError(
                f"Cannot open {self._path}: {error}. Restore it, or delete it to start without "
                "the triggers' state and the firings that are queued."
            ) from error

    async def read(self, work: Callable[[sqlite3.Connection], T]) -> T:
        return await self._run(lambda: work(self.connection))

    async def change(self, work: Callable[[sqlite3.Connection], T], *, sync: bool = True) -> T:
        """One transaction. Without `sync`, a power cut may undo it. Raises Unavailable."""

        def transact() -> T:
            if not self._on_disk:
                memory, self.connection, self._on_disk = self.connection, _open(self._path), True
                memory.close()
            self.connection.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
            with self.connection as db:
                db.execute("BEGIN IMMEDIATE")
                return work(db)

        return await self._run(transact)

    def close(self) -> None:
        """This blocks."""
        self._thread.shutdown()
        self.connection.close()

    async def _run(self, work: Callable[[], T]) -> T:
        try:
            return await asyncio.wrap_future(self._thread.submit(work))
        except sqlite3.DatabaseError as error:
            raise Unavailable(f"Cannot use {self._path}: {error}. Check the disk.") from error


def _open(path: Path | str) -> sqlite3.Connection:
    db = sqlite3.connect(path, check_same_thread=False, isolation_level=None)
    db.executescript(f"PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = 4000000; {_TABLES}")
    return db
