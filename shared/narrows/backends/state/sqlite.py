"""The embedded state store."""

import asyncio
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import orjson

from narrows.model.errors import NarrowsError, Unavailable
from narrows.model.names import fold
from narrows.model.resources import Resource

T = TypeVar("T")

# AUTOINCREMENT is what keeps a deleted row's version from being given again.
_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
CREATE TABLE IF NOT EXISTS resources (
    version INTEGER PRIMARY KEY AUTOINCREMENT,
    kind TEXT NOT NULL,
    folded_name TEXT NOT NULL,
    name TEXT NOT NULL,
    spec TEXT NOT NULL,
    UNIQUE (kind, folded_name)
);
"""


class SqliteStore:
    def __init__(self, path: Path) -> None:
        try:
            self._database = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
            self._database.executescript(_SCHEMA)
        except sqlite3.Error as error:
            raise NarrowsError(
                f"Cannot open {path}: {error}. Restore it, or delete it to start with none."
            ) from error
        self._path = path
        self._thread = ThreadPoolExecutor(1, "state")
        self._closed = False

    async def resources(self, kind: str) -> list[Resource]:
        return await self._select(kind, "ORDER BY folded_name")

    async def resource(self, kind: str, name: str) -> Resource | None:
        return next(iter(await self._select(kind, "AND folded_name = ?", fold(name))), None)

    async def put(self, kind: str, name: str, spec: dict[str, Any]) -> Resource:
        sql = "REPLACE INTO resources (kind, folded_name, name, spec) VALUES (?, ?, ?, ?)"
        row = [kind, fold(name), name, orjson.dumps(spec).decode()]
        version = await self._run(lambda: self._database.execute(sql, row).lastrowid)
        assert version is not None
        return Resource(kind=kind, name=name, version=version, spec=spec)

    async def delete(self, kind: str, name: str) -> None:
        sql = "DELETE FROM resources WHERE kind = ? AND folded_name = ?"
        await self._run(lambda: self._database.execute(sql, [kind, fold(name)]).close())

    async def check(self) -> None:
        await self.resources("")

    async def close(self) -> None:
        self._closed = True
        await asyncio.wrap_future(self._thread.submit(self._database.close))
        self._thread.shutdown(wait=False)

    async def _select(self, kind: str, rest: str, *values: str) -> list[Resource]:
        sql = f"SELECT name, version, spec FROM resources WHERE kind = ? {rest}"
        return await self._run(
            lambda: [
                Resource(kind=kind, name=name, version=version, spec=orjson.loads(spec))
                for name, version, spec in self._database.execute(sql, [kind, *values])
            ]
        )

    async def _run(self, work: Callable[[], T]) -> T:
        if self._closed:
            raise Unavailable("The service is stopping. Try again shortly.")
        try:
            return await asyncio.wrap_future(self._thread.submit(work))
        except sqlite3.DatabaseError as error:
            raise Unavailable(
                f"Cannot use {self._path}: {error}. Check its disk, or restore the file."
            ) from error
