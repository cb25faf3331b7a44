"""The controller's state and its audit log, which are committed together."""

import asyncio
import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, TypeVar

import orjson

from narrows.model.control import Decision
from narrows.model.errors import NarrowsError, Unavailable
from narrows.model.names import fold
from narrows.runtime.health import Health
from narrows.runtime.tasks import Signal

T = TypeVar("T")

Key = tuple[str, str]
"""A document's kind, and its folded name."""

_COMMIT_WITHIN_S = 10
_RETRY_S = 0.5
_EPOCH = datetime.fromtimestamp(0, UTC)
_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
CREATE TABLE IF NOT EXISTS documents (
    kind TEXT, name TEXT, content TEXT NOT NULL, PRIMARY KEY (kind, name)
);
CREATE TABLE IF NOT EXISTS audit (
    number INTEGER PRIMARY KEY AUTOINCREMENT, actuator TEXT, entry TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS audit_by_actuator ON audit (actuator);
"""


class Journal:
    """Changes are taken at once, and committed in groups. Making one blocks."""

    def __init__(self, path: Path, max_entries: int, health: Health) -> None:
        try:
            self._database = sqlite3.connect(path, check_same_thread=False)
            self._database.executescript(_SCHEMA)
            rows = self._database.execute("SELECT kind, name, content FROM documents").fetchall()
        except sqlite3.Error as error:
            raise NarrowsError(
                f"Cannot open {path}: {error}. Restore it, or delete it to start with no claims."
            ) from error
        self.documents: dict[Key, str] = {(kind, name): content for kind, name, content in rows}
        """As last committed."""
        self.committed = Signal()
        self.commits = 0
        self._path = path
        self._max_entries = max_entries
        self._health = health
        self._thread = ThreadPoolExecutor(1, "journal")
        self._changes: dict[Key, object] = {}
        self._entries: list[dict[str, Any]] = []
        self._taken = self._durable = self._last_us = 0
        self._work = asyncio.Event()
        self._fault: str | None = None

    def of_kind(self, kind: str) -> dict[str, str]:
        return {name: content for (of, name), content in self.documents.items() if of == kind}

    def put(self, kind: str, name: str, document: object) -> None:
        """`document` is stored as it is at the commit. None deletes it."""
        self._changes[kind, fold(name)] = document
        self._note_work()

    def record(self, decisions: Iterable[Decision]) -> None:
        """Like refusals make one entry, so that an import cannot flush the log."""
        counts: Counter[Decision | int] = Counter()
        firsts: dict[Decision | int, Decision] = {}
        for place, decision in enumerate(decisions):
            is_refusal = decision.outcome in ("stale", "repeated", "refused")
            like = replace(decision, value=None, ref=None) if is_refusal else place
            firsts.setdefault(like, decision)
            counts[like] += 1
        for like, decision in firsts.items():
            # No two share a time, which lets a stream tell an entry that is written twice.
            self._last_us = max(self._last_us + 1, time.time_ns() // 1000)
            at = _EPOCH + timedelta(microseconds=self._last_us)
            self._entries.append({"time": at, **asdict(decision), "count": counts[like]})
            self._note_work()

    def check(self) -> None:
        if self._fault:
            raise Unavailable(self._fault)

    async def durable(self) -> None:
        """Returns once all that was taken before is committed. Raises Unavailable."""
        taken = self._taken
        await self.committed.until(lambda: self._durable >= taken or self._fault, _COMMIT_WITHIN_S)
        if self._durable < taken:
            raise Unavailable(self._fault or f"The disk of {self._path} is too slow. Check it.")

    async def entries(
        self, actuator: str | None, after: int | None, before: int | None, limit: int
    ) -> list[dict[str, Any]]:
        """In order: the first `limit` beyond `after` if it is given, or else the last."""
        tests = {"actuator =": actuator and fold(actuator), "number >": after, "number <": before}
        given = {test: value for test, value in tests.items() if value is not None}
        sql = (
            f"SELECT number, entry FROM audit WHERE {''.join(f'{t} ? AND ' for t in given)} TRUE "
            f"ORDER BY number {'DESC' if after is None else 'ASC'} LIMIT ?"
        )

        def read() -> list[dict[str, Any]]:
            rows = sorted(self._database.execute(sql, [*given.values(), limit]))
            return [{"number": number, **orjson.loads(entry)} for number, entry in rows]

        return await self._run(read)

    async def run(self) -> None:
        while True:
            await self._work.wait()
            self._work.clear()
            # If the write were abandoned, `close` could not tell whether to make it again.
            commit = asyncio.create_task(self._commit())
            try:
                await asyncio.shield(commit)
            finally:
                await commit
            if self._fault:
                await asyncio.sleep(_RETRY_S)
                self._work.set()

    async def close(self) -> None:
        if self._durable < self._taken:
            await self._commit()
        await self._run(self._database.close)
        self._thread.shutdown(wait=False)

    def _note_work(self) -> None:
        self._taken += 1
        self._work.set()

    async def _commit(self) -> None:
        changes, entries, taken = self._changes, self._entries, self._taken
        self._changes, self._entries = {}, []
        written = {k: None if v is None else orjson.dumps(v).decode() for k, v in changes.items()}
        written = {key: text for key, text in written.items() if text != self.documents.get(key)}
        try:
            await self._run(lambda: self._write(written, entries))
        except Unavailable as error:
            self._changes = changes | self._changes
            self._entries = (entries + self._entries)[-self._max_entries :]
            self._fault = error.detail
        else:
            for key, text in written.items():
                if text is None:
                    del self.documents[key]
                else:
                    self.documents[key] = text
            self._durable, self._fault, self.commits = taken, None, self.commits + 1
        self._health.report("control-state", self._fault)
        self.committed.notify()

    def _write(self, documents: dict[Key, str | None], entries: Sequence[dict[str, Any]]) -> None:
        with self._database as database:
            for key, text in documents.items():
                if text is None:
                    database.execute("DELETE FROM documents WHERE kind = ? AND name = ?", key)
                else:
                    database.execute("REPLACE INTO documents VALUES (?, ?, ?)", [*key, text])
            for entry in entries:
                text = orjson.dumps(entry, option=orjson.OPT_UTC_Z).decode()
                row = [fold(entry["actuator"] or ""), text]
                database.execute("INSERT INTO audit (actuator, entry) VALUES (?, ?)", row)
            database.execute(
                "DELETE FROM audit WHERE number <= (SELECT max(number) FROM audit) - ?",
                [self._max_entries],
            )

    async def _run(self, work: Callable[[], T]) -> T:
        try:
            return await asyncio.wrap_future(self._thread.submit(work))
        except sqlite3.DatabaseError as error:
            raise Unavailable(
                f"Cannot use {self._path}: {error}. Nothing is sent until its disk is mended."
            ) from error
