"""Follows each child: keeps its schemas current, and copies what is pinned as it is sealed.

It holds one long poll open on each link, which costs nothing while nothing changes.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from narrows.model.errors import NarrowsError, Unavailable
from narrows.model.link import Site
from narrows.runtime.http import MAX_WAIT_S
from narrows.runtime.remote import Remote
from narrows_datastore.holdings import Holdings
from narrows_datastore.messages import Schemas
from narrows_datastore.query.children import Children
from narrows_datastore.query.terms import ViewOutdated
from narrows_datastore.replication.quota import Quota
from narrows_datastore.replication.set_aside import SetAside

log = logging.getLogger(__name__)

_FIRST_RETRY_S = 0.25
_LAST_RETRY_S = 60
_VOUCH_WITHIN_S = 600
# A burst of new columns or seals is taken in together.
_SETTLE_S = 0.1
_MEND_EVERY_S = 2


class _Branch(NamedTuple):
    """A child is followed afresh when any of this changes."""

    child: str
    sites: tuple[str, ...]
    """Those of its subtree that are connected."""
    may_copy: bool


class Follower:
    def __init__(
        self,
        holdings: Holdings,
        remote: Remote,
        children: Children,
        set_aside: SetAside,
        quota: Quota,
    ) -> None:
        self._holdings = holdings
        self._remote = remote
        self._children = children
        self._set_aside = set_aside
        self._quota = quota
        self._tasks: dict[_Branch, asyncio.Task[None]] = {}
        self._group: asyncio.TaskGroup | None = None

    async def run(self) -> None:
        async with asyncio.TaskGroup() as self._group:
            self._group.create_task(self._keep_mending())
            async for tree, _ in self._remote.trees():
                reached = defaultdict[str, list[str]](list)
                for site in tree.sites:
                    reached[site.via] += [site.name] if site.connected else []
                self._quota.reachable = {s.name: s.via for s in tree.sites if s.connected}
                direct = [site for site in tree.sites if site.via == site.name]
                await self._holdings.directory.disown(tree.disowned)
                await self._drop_rollups(tree.sites)
                for site in direct:
                    await self._holdings.directory.learn(site.name, {})
                self._follow(
                    {
                        _Branch(s.name, tuple(reached[s.name]), "replication" not in s.stopped)
                        for s in direct
                        if s.connected
                    }
                )

    def reconsider(self) -> None:
        """Call this when the policies or the pins have changed."""
        self._quota.reconsider()
        connected = set(self._tasks)
        self._follow(set())
        self._follow(connected)

    def _follow(self, branches: set[_Branch]) -> None:
        for branch in set(self._tasks) - branches:
            self._tasks.pop(branch).cancel()
        for branch in branches - set(self._tasks):
            assert self._group is not None
            self._tasks[branch] = self._group.create_task(self._follow_child(branch))

    async def _follow_child(self, branch: _Branch) -> None:
        directory, child, retry_s = self._holdings.directory, branch.child, _FIRST_RETRY_S
        copied: dict[str, str] = {}
        while True:
            watched = {
                key: copied.get(key, "")
                for key in directory.below.get(child, {})
                if branch.may_copy and self._children.stance(child, key).pins
            }
            try:
                await self._follow_deletions(branch)
                news = await directory.refresh(child, watched, wait_s=MAX_WAIT_S - 60)
                if not news:
                    for failing in self._set_aside.entries():
                        copied.pop(failing.origin[1], None)
                done = {key: new for key, new in news.items() if await self._copy(branch, key)}
                copied |= done
                failed = len(done) < len(news)
            except Exception as error:
                level = logging.DEBUG if isinstance(error, Unavailable) else logging.ERROR
                log.log(level, "Cannot follow %r, and will try again: %r", child, error)
                failed = True
            await asyncio.sleep(retry_s if failed else _SETTLE_S)
            retry_s = min(2 * retry_s, _LAST_RETRY_S) if failed else _FIRST_RETRY_S

    async def _keep_mending(self) -> None:
        """Replace the replicas that have been found damaged, where their origin can be asked."""
        files, replicas = self._holdings.store.files, self._holdings.replicas
        replaced = 0
        while True:
            await asyncio.sleep(_MEND_EVERY_S)
            for origin in replicas.held if files.damaged else ():
                if origin[0] in self._quota.reachable:
                    with suppress(Unavailable):
                        await asyncio.to_thread(replicas.discard_damaged, origin)
            if replicas.lost_to_damage > replaced:
                replaced = replicas.lost_to_damage
                self._holdings.changed.notify()
                self.reconsider()

    async def _drop_rollups(self, sites: Sequence[Site]) -> None:
        """Those of sites that have been retired, and so will not name them again."""
        listed, below = {site.name for site in sites}, self._holdings.directory.below
        # After a crash, the broker may lack a child's newest sites until that child connects.
        for away in (site.name for site in sites if not site.connected):
            listed.update(*(schemas.sites for schemas in below.get(away, {}).values()))
        for origin, held in self._holdings.replicas.held.items():
            if held.rollups and origin[0] not in listed:
                with suppress(Unavailable):
                    await asyncio.to_thread(self._children.discard_rollups, origin, held.rollups)

    async def _follow_deletions(self, branch: _Branch) -> None:
        """Where an origin has deleted rows, or the stream, drop rollups and ask for a verdict."""
        for (site, key), held in self._holdings.replicas.held.items():
            if site not in branch.sites:
                continue
            known = self._holdings.directory.below.get(branch.child, {}).get(key, Schemas())
            deleted_at, is_gone = known.deleted_at.get(site, 0), site not in known.sites
            if old := [one for one in held.rollups if is_gone or one.deleted_at != deleted_at]:
                await asyncio.to_thread(self._children.discard_rollups, (site, key), old)
            is_behind = held.coverage and (is_gone or deleted_at > held.coverage.overwrite_version)
            if branch.may_copy and is_behind:
                await self._children.reconsider(branch.child, (site, key), _VOUCH_WITHIN_S)
                self._holdings.changed.notify()

    async def _copy(self, branch: _Branch, key: str) -> bool:
        """Whether all on offer has been copied. One stream's failure holds up no other."""
        try:
            while True:
                with self._holdings.view() as view:
                    if not await self._children.copy_some(view, branch.child, branch.sites, key):
                        return True
        except ViewOutdated:
            return False
        except NarrowsError as error:
            log.warning("Cannot copy %r from %r, and will try again. %s", key, branch.child, error)
            return False
