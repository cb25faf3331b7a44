"""One pipeline's file: its checkpoint, and its outputs' logs. See docs/formats/pipelines.md.

State, source positions and new entries commit together. So an entry is made once, and a sink only
has to remember the last that it has taken.
"""

import asyncio
import json
import secrets
import sqlite3
import time
from collections.abc import Callable, Collection, Mapping, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

from pydantic import BaseModel, Field, ValidationError

from narrows.model.errors import NarrowsError, Unavailable
from narrows.runtime.tasks import Signal
from narrows_analytics.messages import Entry, State

T = TypeVar("T")

_SCHEMA = """
PRAGMA page_size = 16384;
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA journal_mode = WAL;
PRAGMA journal_size_limit = 16777216;
CREATE TABLE IF NOT EXISTS checkpoint (one INTEGER PRIMARY KEY CHECK (one = 1), book TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS chunks (name TEXT PRIMARY KEY, content BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS memos (name TEXT PRIMARY KEY, content TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS entries (
    output TEXT NOT NULL, number INTEGER NOT NULL, upto INTEGER NOT NULL, at REAL NOT NULL,
    content BLOB NOT NULL, PRIMARY KEY (output, number)
);
"""
_SPARE_PAGES = 2048
LINK = "link"
"""The sink of a log that goes between sites. It outlasts the runs."""


class Mark(NamedTuple):
    """A place in an output's log."""

    number: int = 0
    upto: int = 0
    """The bytes of all entries up to it."""


class Logged(NamedTuple):
    mark: Mark
    content: bytes


class Place(BaseModel, frozen=True):
    """Of a source."""

    stream: str
    after: str | None = None
    since: int | None = None
    stored_until: int = 0
    """The last commit, or entry, that was there before the pipeline was."""

    @property
    def is_in_the_past(self) -> bool:
        return self.stored_until > number_of(self.after)


def number_of(position: str | None) -> int:
    return int((position or "0").rpartition("-")[2])


class Book(BaseModel):
    identity: str = Field(default_factory=lambda: secrets.token_hex(6))
    pipeline: str = ""
    """The JSON of the version in force, which need not be the last that a parent has given."""
    places: dict[str, Place] = {}
    state: State = State()
    ends: dict[str, Mark] = {}
    cursors: dict[str, dict[str, Mark]] = {}
    """By output and sink, the last entry taken."""


class Journal:
    """Making one blocks. A failure of the disk raises Unavailable, and changes nothing."""

    def __init__(self, path: Path, *, durable: bool = True) -> None:
        self.path = path
        try:
            self._db = sqlite3.connect(path, check_same_thread=False)
            self._db.executescript(
                f"{_SCHEMA} PRAGMA synchronous = {'FULL' if durable else 'OFF'};"
            )
            saved = self._db.execute("SELECT book FROM checkpoint").fetchone()
            self.book = Book.model_validate_json(saved[0]) if saved else Book()
            self.memos: dict[str, str] = dict(self._db.execute("SELECT * FROM memos"))
        except (sqlite3.Error, ValidationError) as error:
            raise NarrowsError(
                f"Cannot open {path}: {error}. Restore it, or delete the pipeline to start afresh."
            ) from error
        self.cursors = {output: dict(sinks) for output, sinks in self.book.cursors.items()}
        """They are saved with the next change."""
        self.opening, self.opened_at = secrets.token_hex(4), dict(self.book.ends)
        self.changed, self.is_closed = Signal(), False
        self._thread = ThreadPoolExecutor(1, "journal")

    def end(self, output: str) -> Mark:
        return self.book.ends.get(output, Mark())

    def backlog(self, output: str, sink: str) -> int:
        """In bytes."""
        return self.end(output).upto - self.cursors[output][sink].upto

    def advance(self, output: str, sink: str, mark: Mark) -> None:
        self.cursors[output][sink] = mark
        self.changed.notify()

    def set_sinks(self, sinks: Mapping[str, Collection[str]]) -> None:
        """By output. A new one takes what comes from now on."""
        held = {log: sinks for log, sinks in self.cursors.items() if LINK in sinks}
        self.cursors = held | {
            output: {s: self.cursors.get(output, {}).get(s, self.end(output)) for s in kinds}
            for output, kinds in sinks.items()
        }

    def hold(self, log: str) -> None:
        """Keep its entries from now on, until LINK has taken them."""
        self.cursors.setdefault(log, {LINK: self.end(log)})

    async def forget_links(self) -> None:
        def forget() -> None:
            with self._db as db:
                db.execute("DELETE FROM memos")
            self.memos = {}

        self.cursors = {log: sinks for log, sinks in self.cursors.items() if LINK not in sinks}
        await self._run(forget)

    async def mark(self, output: str, number: int) -> Mark | None:
        sql = "SELECT number, upto FROM entries WHERE output = ? AND number = ?"
        row = await self._run(lambda: self._db.execute(sql, [output, number]).fetchone())
        return row and Mark(*row)

    async def places(self) -> dict[str, Place]:
        """After any commit that a cancelled caller has left under way, as `load` is."""
        return await self._run(lambda: self.book.places)

    async def load(self, but: Set[str] = frozenset()) -> tuple[Book, dict[str, bytes]]:
        """With the chunks of its state."""

        def read() -> tuple[Book, dict[str, bytes]]:
            names = json.dumps(list(self.book.state.chunks - but))
            sql = "SELECT * FROM chunks WHERE name IN (SELECT value FROM json_each(?))"
            return self.book, dict(self._db.execute(sql, [names]))

        return await self._run(read)

    def chunk(self, name: str) -> bytes:
        """It blocks."""
        sql = "SELECT content FROM chunks WHERE name = ?"
        try:
            return bytes(
                self._thread.submit(lambda: self._db.execute(sql, [name]).fetchone()).result()[0]
            )
        except sqlite3.DatabaseError as error:
            raise self._failure(error) from error

    async def commit(
        self,
        entries: Sequence[Entry] = (),
        places: Mapping[str, Place] | None = None,
        state: State | None = None,
        chunks: Mapping[str, bytes] | None = None,
        pipeline: str = "",
        memos: Mapping[str, str] | None = None,
    ) -> None:
        cursors = {output: dict(sinks) for output, sinks in self.cursors.items()}

        def write() -> None:
            old = self.book
            book = old.model_copy(update={"ends": dict(old.ends), "cursors": cursors})
            book.places, book.state = dict(places or old.places), state or old.state
            book.pipeline = pipeline or old.pipeline
            with self._db as db:
                for output, _, content in entries:
                    number, upto = book.ends.get(output, Mark())
                    end = book.ends[output] = Mark(number + 1, upto + len(content))
                    row = output, *end, time.time(), content
                    db.execute("INSERT INTO entries VALUES (?, ?, ?, ?, ?)", row)
                gone = old.state.chunks - book.state.chunks
                db.executemany("DELETE FROM chunks WHERE name = ?", zip(gone))
                db.executemany("INSERT INTO chunks VALUES (?, ?)", (chunks or {}).items())
                db.execute("REPLACE INTO checkpoint VALUES (1, ?)", [book.model_dump_json()])
                db.executemany("REPLACE INTO memos VALUES (?, ?)", (memos or {}).items())
            self.book, self.memos = book, self.memos | dict(memos or {})

        await self._run(write, announce=True)

    async def next(self, output: str, number: int, since: float = 0) -> Logged | None:
        """The first that is kept after this one, and was made at `since` or later."""
        sql = (
            "SELECT number, upto, content FROM entries WHERE output = ? AND number > ? AND at >= ?"
        )
        row = await self._run(
            lambda: self._db.execute(f"{sql} ORDER BY number", [output, number, since]).fetchone()
        )
        return row and Logged(Mark(*row[:2]), row[2])

    async def trim(self, keep_s: Mapping[str, float], max_bytes: int) -> None:
        """Drop what every sink has taken and is too old or too much, and the outputs not named."""
        if self.cursors != self.book.cursors:
            await self.commit()

        def drop() -> None:
            with self._db as db:
                for output, end in self.book.ends.items():
                    kept = db.execute(
                        "SELECT number FROM entries WHERE output = ? AND at >= ? AND upto > ? "
                        "ORDER BY number",
                        [output, time.time() - keep_s.get(output, -1), end.upto - max_bytes],
                    ).fetchone()
                    taken = (one.number for one in self.book.cursors.get(output, {}).values())
                    last = min([kept[0] - 1 if kept else end.number, *taken])
                    db.execute(
                        "DELETE FROM entries WHERE output = ? AND number <= ?", [output, last]
                    )
            (free,) = self._db.execute("PRAGMA freelist_count").fetchone()
            if free > 2 * _SPARE_PAGES:
                self._db.executescript(f"PRAGMA incremental_vacuum({_SPARE_PAGES})")

        await self._run(drop)

    async def close(self, *, delete: bool = False) -> None:
        def end() -> None:
            self._db.close()
            if delete:
                delete_journal(self.path)

        ended, self.is_closed = self._thread.submit(end), True
        self._thread.shutdown(wait=False)
        self.changed.notify()
        await asyncio.shield(asyncio.wrap_future(ended))

    async def _run(self, work: Callable[[], T], *, announce: bool = False) -> T:
        if self.is_closed:
            raise Unavailable("The pipeline has stopped.")
        done = asyncio.wrap_future(self._thread.submit(work))
        done.add_done_callback(lambda _: self.changed.notify() if announce else None)
        try:
            return await asyncio.shield(done)
        except sqlite3.DatabaseError as error:
            raise self._failure(error) from error

    def _failure(self, error: sqlite3.DatabaseError) -> Unavailable:
        return Unavailable(f"Cannot use {self.path}: {error}. Check its disk.")


def delete_journal(path: Path) -> None:
    for suffix in ("", "-wal", "-shm"):
        path.with_name(path.name + suffix).unlink(missing_ok=True)
