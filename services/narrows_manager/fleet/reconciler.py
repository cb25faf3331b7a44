"""Brings each connected child to its orders, hands it its needs, and completes its rotation.

A child is asked when it connects, when those change, and while it is on its way to its orders.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Self

from pydantic import BaseModel

from narrows.backends.state import StateStore
from narrows.model.errors import BadInput, Forbidden, NarrowsError, Unavailable
from narrows.model.fleet import Plan, SiteState, Standing
from narrows.model.link import Sites
from narrows.model.names import fold
from narrows.model.requirements import Need
from narrows.runtime.remote import Remote
from narrows_manager.fleet.children import Child, children_of
from narrows_manager.fleet.messages import Follow, Followed, Require, Required, ask_child
from narrows_manager.fleet.records import HANDED_NEEDS, PROGRESS, Records
from narrows_manager.fleet.rotation import Rotations
from narrows_manager.resources import Resources

log = logging.getLogger(__name__)

AWAY = "It is away."

_RETRY_S = 1
_LONGEST_WAIT_S = 1800


class Progress(BaseModel):
    """Kept from before a child first gets orders until it has none left."""

    digest: str
    standing: Standing

    @classmethod
    def begun(cls, digest: str) -> Self:
        return cls(digest=digest, standing=Standing(state="pending"))


class _Handed(BaseModel):
    """Kept from before a child first gets needs until it has none left."""

    digest: str


class Reconciler:
    def __init__(
        self,
        remote: Remote,
        store: StateStore,
        records: Resources,
        rotations: Rotations,
        plan: Callable[[], Awaitable[Plan]],
        needs: Callable[[], Awaitable[list[Need]]],
    ) -> None:
        self._remote = remote
        self._progress = Records(store, PROGRESS, Progress)
        self._records = records
        self._rotations = rotations
        self._plan = plan
        self._needs = needs
        self._handed = Records(store, HANDED_NEEDS, _Handed)
        self._tree: Sites | None = None
        self._changed = asyncio.Event()
        # By child: the link and orders that its task works for, and what holds that task up.
        self._tasks: dict[str, tuple[object, asyncio.Task[None]]] = {}
        self._order_faults: dict[str, NarrowsError] = {}
        self._rotation_faults: dict[str, NarrowsError] = {}

    def look_again(self) -> None:
        self._changed.set()

    def ask_again(self, site: str) -> None:
        """Even if nothing has changed."""
        if working := self._tasks.pop(key := fold(site), None):
            working[1].cancel()
        self._order_faults.pop(key, None)
        self._rotation_faults.pop(key, None)
        self._changed.set()

    async def retry_unfinished(self) -> None:
        for key, progress in (await self._progress.all()).items():
            if progress.standing.state != "applied":
                if progress.standing.state != "pending":
                    await self._progress.put(key, Progress.begun(progress.digest))
                self.ask_again(key)

    async def forget(self, site: str) -> None:
        await self._rotations.ordered.delete(site)
        if await self._progress.get(site):
            await self._progress.put(site, Progress.begun(""))
        self.ask_again(site)

    async def has_had_orders(self, child: Child) -> bool:
        return await self._progress.get(child.site.name) is not None

    async def children(
        self, plan: Plan | None = None, tree: Sites | None = None, *, with_needs: bool = False
    ) -> list[Child]:
        tree, plan = tree or await self._remote.sites(), plan or await self._plan()
        records, needs = await self._records.specs(), await self._needs() if with_needs else []
        return list((await asyncio.to_thread(children_of, tree, records, plan, needs)).values())

    async def states(self, children: list[Child]) -> list[SiteState]:
        """From what is known here."""
        progress, rotations = await self._progress.all(), await self._rotations.ordered.all()
        states = []
        for child in children:
            key = fold(child.site.name)
            rotation, rotating = self._rotation_of(child) if key in rotations else (None, False)
            standing = self._standing(child, progress.get(key))
            states.append(child.state(standing, rotation=rotation, rotating=rotating))
        return states

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._watch_links())
            while await self._changed.wait():
                self._changed.clear()
                try:
                    if self._tree:
                        self._assign(group, await self.children(tree=self._tree, with_needs=True))
                except Unavailable:
                    await asyncio.sleep(_RETRY_S)
                    self._changed.set()

    async def _watch_links(self) -> None:
        async for tree, after_a_gap in self._remote.trees():
            connected = {fold(site.name) for site in tree.sites if site.connected}
            # Here, since a child may be back before the other loop has seen it gone.
            for key in [key for key in self._tasks if after_a_gap or key not in connected]:
                self.ask_again(key)
            self._tree = tree
            self._changed.set()

    def _assign(self, group: asyncio.TaskGroup, children: list[Child]) -> None:
        wanted = {
            fold(child.site.name): (
                child,
                (child.site.token, child.orders.digest, child.needs_digest),
            )
            for child in children
            if child.site.connected
        }
        for key, (purpose, _) in list(self._tasks.items()):
            if key not in wanted or wanted[key][1] != purpose:
                self.ask_again(key)
        for key, (child, purpose) in wanted.items():
            if key not in self._tasks:
                self._tasks[key] = purpose, group.create_task(self._converge(child))

    async def _converge(self, child: Child) -> None:
        key, began = fold(child.site.name), time.monotonic()
        steps = [(self._hand_orders, self._order_faults), (self._rotate, self._rotation_faults)]
        steps.append((self._hand_needs, {}))  # Whoever wants their state asks the child.
        while True:
            for step, faults in list(steps):
                try:
                    done = await step(child)
                    faults.pop(key, None)
                except NarrowsError as error:
                    faults[key], done = error, isinstance(error, BadInput)
                if done:
                    steps.remove((step, faults))
            if not steps:
                return
            await asyncio.sleep(min(0.5 + (time.monotonic() - began) / 4, _LONGEST_WAIT_S))

    async def _rotate(self, child: Child) -> bool:
        return await self._rotations.advance(child.site)

    async def _hand_orders(self, child: Child) -> bool:
        name, orders, digest = child.site.name, child.orders, child.orders.digest
        before = await self._progress.get(name)
        if before is None and orders.is_empty:
            return True
        standing = None
        if before and before.digest == digest:
            standing = await self._follow(name, Follow(digest=digest))
        else:
            await self._progress.put(name, Progress.begun(digest))
        standing = standing or await self._follow(name, Follow(digest=digest, orders=orders))
        if standing is None:
            raise NarrowsError(f"Site {name!r} has not taken its orders.")
        if orders.is_empty and standing.state == "applied":
            await self._progress.delete(name)
        elif (now := Progress(digest=digest, standing=standing)) != before:
            await self._progress.put(name, now)
            level = logging.INFO if standing.state in ("applied", "pending") else logging.WARNING
            log.log(level, "Plan at site %r: %s. %s", name, standing.state, standing.reason or "")
        return standing.state != "pending"

    async def _hand_needs(self, child: Child) -> bool:
        name, digest = child.site.name, child.needs_digest
        before = await self._handed.get(name)
        if before is None and not child.needs:
            return True
        if before and before.digest == digest:
            has_them = await self._require(name, Require(digest=digest))
        else:
            await self._handed.put(name, _Handed(digest=digest))
            has_them = False
        has_them = has_them or await self._require(name, Require(digest=digest, needs=child.needs))
        if has_them and not child.needs:
            await self._handed.delete(name)
        return has_them

    async def _require(self, name: str, ask: Require) -> bool:
        return (await ask_child(self._remote, name, ask, Required)).has_them

    async def _follow(self, name: str, ask: Follow) -> Standing | None:
        return (await ask_child(self._remote, name, ask, Followed)).standing

    def _standing(self, child: Child, progress: Progress | None) -> Standing:
        if progress is None and child.orders.is_empty:
            return Standing(state="not selected")
        standing = Standing(state="pending")
        if progress and progress.digest == child.orders.digest:
            standing = progress.standing
        if standing.state == "applied" and not (child.orders.resources or child.orders.settings):
            return Standing(state="not selected")
        if standing.state != "pending" or standing.on_trial:
            return standing
        if not child.site.connected:
            return Standing(state="pending", reason=AWAY)
        fault = self._order_faults.get(fold(child.site.name))
        return standing_after(fault) if fault else standing

    def _rotation_of(self, child: Child) -> tuple[str, bool]:
        fault = self._rotation_faults.get(fold(child.site.name))
        if fault and not isinstance(fault, Unavailable):
            return fault.detail, False
        if not child.site.connected:
            return "It is away, and rotates when it returns.", False
        return fault.detail if fault else "It is under way.", True


def standing_after(error: NarrowsError) -> Standing:
    if isinstance(error, Unavailable):
        return Standing(state="pending", reason=error.detail)
    return Standing(
        state="refused" if isinstance(error, Forbidden) else "failed", reason=error.detail
    )
