"""The controller's state in Redis, from which a controller without its folder carries on.

Redis is written behind the journal, so that no command waits for it.
"""

import asyncio
import secrets
from typing import Any

import orjson

from narrows.backends.state import StateStore
from narrows.model.errors import Unavailable
from narrows.runtime.health import CHECK_EVERY_S
from narrows.runtime.service import Context
from narrows_controller.journal import Journal, Key

_MARK = "mark"


class Mirror:
    def __init__(self, context: Context, journal: Journal, kinds: tuple[str, ...]) -> None:
        from narrows.backends.state.redis import RedisStore

        settings, beside_manager = context.settings, "manager" in context.peers.local
        password = settings.redis_password.get_secret_value() if settings.redis_password else None
        self._store: StateStore = RedisStore(
            str(settings.redis_url),
            settings.site,
            password=password,
            ca=settings.tls_ca,
            part="controller",
        )
        self._journal = journal
        self._kinds = kinds
        # A manager in this process watches the same server, and the two would undo each other.
        self._component = "control-redis" if beside_manager else "redis"
        self._health = context.health
        self._theirs: dict[Key, str] = {}
        # It changes with each write, and so shows a Redis that has come back empty or old.
        self._mark: dict[str, Any] | None = None

    async def restore(self) -> None:
        """Fill an empty journal. Starting blank would forget an override, so it waits for Redis."""
        while not self._journal.documents:
            try:
                for (kind, name), content in (await self._read()).items():
                    self._journal.put(kind, name, orjson.Fragment(content))
                await self._journal.durable()
                return
            except Unavailable as error:
                self._health.report(self._component, error.detail)
                await asyncio.sleep(CHECK_EVERY_S)

    async def run(self) -> None:
        while True:
            await self._round()

    async def close(self) -> None:
        await self._store.close()

    async def _round(self) -> None:
        seen = self._journal.commits
        try:
            await self._copy()
        except Unavailable as error:
            self._mark = None
            self._health.report(self._component, error.detail)
            await asyncio.sleep(CHECK_EVERY_S)
        else:
            self._health.report(self._component, None)
            await self._journal.committed.until(lambda: self._journal.commits > seen, CHECK_EVERY_S)

    async def _copy(self) -> None:
        if [each.spec for each in await self._store.resources(_MARK)] != [self._mark]:
            self._theirs, self._mark = await self._read(), None
        ours = {key: text for key, text in self._journal.documents.items() if key[0] in self._kinds}
        if ours == self._theirs and self._mark:
            return
        for key in self._theirs.keys() - ours.keys():
            await self._store.delete(*key)
        for key, content in ours.items():
            if content != self._theirs.get(key):
                await self._store.put(*key, orjson.loads(content))
        mark = await self._store.put(_MARK, _MARK, {"write": secrets.token_hex(6)})
        self._theirs, self._mark = ours, mark.spec

    async def _read(self) -> dict[Key, str]:
        return {
            (kind, each.name): orjson.dumps(each.spec).decode()
            for kind in self._kinds
            for each in await self._store.resources(kind)
        }
