"""Follows each child: keeps its schemas current, and copies the streams under `replicate-all`.

It holds one long poll open on each link, which costs nothing while nothing changes.
"""

import asyncio
import logging

from narrows.model.errors import NarrowsError, Unavailable
from narrows.runtime.http import MAX_WAIT_S
from narrows.runtime.remote import Remote
from narrows_datastore.holdings import Holdings
from narrows_datastore.query.children import Children, ViewOutdated

log = logging.getLogger(__name__)

_FIRST_RETRY_S = 0.25
_LAST_RETRY_S = 60
# A burst of new columns or seals is taken in together.
_SETTLE_S = 0.1


class Follower:
    def __init__(self, holdings: Holdings, remote: Remote, children: Children) -> None:
        self._holdings = holdings
        self._remote = remote
        self._children = children
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._group: asyncio.TaskGroup | None = None

    async def run(self) -> None:
        version = None
        async with asyncio.TaskGroup() as self._group:
            while True:
                try:
                    sites = await self._remote.sites(version, wait_s=300)
                except Unavailable:
                    version = None
                    await asyncio.sleep(2 * _FIRST_RETRY_S)
                    continue
                version = sites.version
                direct = {site.name: site for site in sites.sites if site.via == site.name}
                for name in direct:
                    await self._holdings.directory.learn(name, {})
                self._follow({name for name, site in direct.items() if site.connected})

    def reconsider(self) -> None:
        """Call this when the policies have changed."""
        connected = set(self._tasks)
        self._follow(set())
        self._follow(connected)

    def _follow(self, children: set[str]) -> None:
        for child in set(self._tasks) - children:
            self._tasks.pop(child).cancel()
        for child in children - set(self._tasks):
            assert self._group is not None
            self._tasks[child] = self._group.create_task(self._follow_child(child))

    async def _follow_child(self, child: str) -> None:
        directory, retry_s = self._holdings.directory, _FIRST_RETRY_S
        copied: dict[str, int] = {}
        while True:
            watched = {
                key: copied.get(key, 0)
                for key, schemas in directory.below.get(child, {}).items()
                if child in schemas.sites and self._children.threshold(child, key) == 0
            }
            try:
                sealed = await directory.refresh(child, watched, wait_s=MAX_WAIT_S - 60)
                done = {key: seq for key, seq in sealed.items() if await self._copy(child, key)}
                copied |= done
                failed = len(done) < len(sealed)
            except Exception as error:
                level = logging.DEBUG if isinstance(error, Unavailable) else logging.ERROR
                log.log(level, "Cannot follow %r, and will try again: %r", child, error)
                failed = True
            await asyncio.sleep(retry_s if failed else _SETTLE_S)
            retry_s = min(2 * retry_s, _LAST_RETRY_S) if failed else _FIRST_RETRY_S

    async def _copy(self, child: str, key: str) -> bool:
        """Whether all that is sealed has been copied. One stream's failure holds up no other."""
        try:
            while True:
                with self._holdings.view() as view:
                    if not await self._children.copy_some(view, child, key):
                        return True
        except ViewOutdated:
            return False
        except NarrowsError as error:
            log.warning("Cannot copy %r from %r, and will try again. %s", key, child, error)
            return False
