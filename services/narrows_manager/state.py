"""Where the manager's state lives: in SQLite, or in Redis with a copy in SQLite."""

import asyncio
import logging
import secrets
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from narrows.backends.state import StateStore
from narrows.backends.state.sqlite import SqliteStore
from narrows.model.errors import Unavailable
from narrows.model.names import fold
from narrows.model.resources import Resource
from narrows.runtime.settings import Settings

log = logging.getLogger(__name__)

T = TypeVar("T")

_MARK = "mark"


def open_store(settings: Settings, folder: Path, kinds: Sequence[str]) -> StateStore:
    if not settings.redis_url:
        return Alone(folder / "state.sqlite")
    from narrows.backends.state.redis import RedisStore

    password = settings.redis_password.get_secret_value() if settings.redis_password else None
    redis = RedisStore(
        str(settings.redis_url), settings.site, password=password, ca=settings.tls_ca
    )
    return Backed(redis, SqliteStore(folder / "state.sqlite"), kinds)


class _Mark(NamedTuple):
    history: str
    changes: int


class Alone(SqliteStore):
    """If it has been a copy, each change makes it newer than the store that it was a copy of."""

    async def put(self, kind: str, name: str, spec: dict[str, Any]) -> Resource:
        await self._raise_mark()
        return await super().put(kind, name, spec)

    async def delete(self, kind: str, name: str) -> None:
        await self._raise_mark()
        await super().delete(kind, name)

    async def _raise_mark(self) -> None:
        if mark := await _mark_of(self):
            await super().put(_MARK, _MARK, mark._replace(changes=mark.changes + 1)._asdict())


class Backed:
    """`main` is the truth, unless its mark shows that it has lost changes which `copy` has.

    A Redis that came back empty or old would otherwise cut off writers and children, and bring
    revoked tokens back.
    """

    def __init__(self, main: StateStore, copy: StateStore, kinds: Sequence[str]) -> None:
        self._main = main
        self._copy = copy
        self._kinds = kinds
        self._lock = asyncio.Lock()
        # What both have, while they are known to agree.
        self._mark: _Mark | None = None

    async def resources(self, kind: str) -> list[Resource]:
        return await self._read(lambda: self._main.resources(kind))

    async def resource(self, kind: str, name: str) -> Resource | None:
        return await self._read(lambda: self._main.resource(kind, name))

    async def put(self, kind: str, name: str, spec: dict[str, Any]) -> Resource:
        return await self._change(lambda store: store.put(kind, name, spec))

    async def delete(self, kind: str, name: str) -> None:
        await self._change(lambda store: store.delete(kind, name))

    async def check(self) -> None:
        await self._main.check()
        async with self._lock:
            await self._settle()

    async def close(self) -> None:
        await self._main.close()
        await self._copy.close()

    async def _read(self, read: Callable[[], Awaitable[T]]) -> T:
        while True:
            # The mark is read afterwards, so that a loss just before the read is noticed.
            mark, stored = self._mark, await read()
            if mark and mark == await _mark_of(self._main):
                return stored
            async with self._lock:
                await self._settle()

    async def _change(self, change: Callable[[StateStore], Awaitable[T]]) -> T:
        async with self._lock:
            before = await self._settle()
            self._mark, after = None, before._replace(changes=before.changes + 1)
            outcome = await change(self._main)
            await self._expect(before)
            await _set_mark(self._main, after)
            await change(self._copy)
            await _set_mark(self._copy, after)
            self._mark = after
        return outcome

    async def _settle(self) -> _Mark:
        theirs = await _mark_of(self._main)
        if theirs and theirs == self._mark:
            return theirs
        self._mark, ours = None, await _mark_of(self._copy)
        if theirs and not (ours and ours.history == theirs.history and ours > theirs):
            mark, source, target = theirs, self._main, self._copy
        else:
            mark, source, target = ours or _Mark(secrets.token_hex(6), 0), self._copy, self._main
        wanted = {kind: await source.resources(kind) for kind in self._kinds}
        await self._expect(theirs)
        written = sum([await _fill(target, kind, wanted[kind]) for kind in wanted])
        await _set_mark(self._copy, mark)
        if target is self._main:
            await _set_mark(self._main, mark)
            if written:
                log.warning(
                    "Redis lacked %d entries of this site's state. It has them now.", written
                )
        self._mark = mark
        return mark

    async def _expect(self, mark: _Mark | None) -> None:
        if await _mark_of(self._main) != mark:
            raise Unavailable("Redis has just lost this site's state. Try again shortly.")


async def _mark_of(store: StateStore) -> _Mark | None:
    return next((_Mark(**each.spec) for each in await store.resources(_MARK)), None)


async def _set_mark(store: StateStore, mark: _Mark) -> None:
    await store.put(_MARK, _MARK, mark._asdict())


async def _fill(store: StateStore, kind: str, wanted: list[Resource]) -> int:
    """Make `store` hold just `wanted`, and return how many changes that took."""
    held = {fold(each.name): each for each in await store.resources(kind)}
    changes = 0
    for each in wanted:
        old = held.pop(fold(each.name), None)
        if old is None or (old.name, old.spec) != (each.name, each.spec):
            await store.put(kind, each.name, each.spec)
            changes += 1
    for each in held.values():
        await store.delete(kind, each.name)
    return changes + len(held)
