"""Keeps one task for each session: running its subscription, or ending it at the source."""

import asyncio
from collections.abc import Mapping
from importlib import import_module
from typing import Any, NamedTuple

from narrows.model.errors import BadInput
from narrows.model.names import fold
from narrows.model.resources import SUBSCRIPTION
from narrows.model.subscriptions import DEMAND, Demand, Subscription
from narrows.runtime.resources import ResourceCache
from narrows.runtime.service import Context
from narrows.runtime.tasks import Signal, race
from narrows_collector.memory import keys_in, session_key
from narrows_collector.progress import Board, Progress

_NOT_NEEDED = "It is on demand, and no requirement needs its stream."
_DEMAND_UNKNOWN = "It is on demand, and the manager has yet to say what is required."


class _Wanted(NamedTuple):
    progress: Progress
    spec: Subscription | None
    """None leaves its session alone: it may yet run."""


class Supervisor:
    """Making one blocks."""

    def __init__(self, context: Context) -> None:
        self.board = Board(context.health)
        self._context = context
        self._subscriptions = ResourceCache(
            context, SUBSCRIPTION, Subscription, install=self._install
        )
        self._demand = ResourceCache(context, DEMAND, Demand, install=self._demand_changed)
        self._left_behind = keys_in(context.folder)
        self._specs: dict[str, Subscription] = {}
        self._faults: dict[str, str] = {}
        self._wanted: dict[str, _Wanted] = {}
        self._is_complete = False
        """Otherwise a subscription may exist that is unknown, or that this release cannot read."""
        self._attended: set[str] = set()
        self._changed = Signal()

    async def check(self, spec: Subscription) -> None:
        """Raises BadInput for one that cannot run here."""
        await _load()
        from narrows_collector.running import check

        await asyncio.to_thread(check, self._context, spec)

    def status(self, name: str) -> dict[str, Any]:
        return progress.shown() if (progress := self.board.by_name.get(name)) else {}

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._subscriptions.follow())
            group.create_task(self._follow_demand())
            while True:
                await self._changed.until(self._unattended, None)
                for key in self._unattended():
                    self._attended.add(key)
                    self._left_behind.add(key)
                    group.create_task(self._attend(key))

    def _unattended(self) -> set[str]:
        return (self._wanted.keys() | self._left_behind) - self._attended

    async def _attend(self, key: str) -> None:
        while True:
            wanted, may_leave = state = self._state_of(key)
            tasks: list[asyncio.Task[Any]] = [asyncio.create_task(self._until_other(key, state))]
            if wanted and wanted.spec:
                tasks.append(asyncio.create_task(self._collect(key, wanted.spec, wanted.progress)))
            elif may_leave:
                tasks.append(asyncio.create_task(self._leave(key)))
            done = await race(*tasks)
            if tasks[0] not in done:
                done.pop().result()
                self._left_behind.discard(key)
                self._attended.discard(key)
                self._changed.notify()
                return
            self._decide()  # What has just stopped may have had the last word on its status.

    def _state_of(self, key: str) -> tuple[_Wanted | None, bool]:
        return self._wanted.get(key), self._is_complete and key not in self._wanted

    async def _until_other(self, key: str, state: tuple[_Wanted | None, bool]) -> None:
        await self._changed.until(lambda: self._state_of(key) != state, None)

    async def _collect(self, key: str, spec: Subscription, progress: Progress) -> None:
        from narrows_collector.running import keep_collecting

        await keep_collecting(self._context, spec, key, progress)

    async def _leave(self, key: str) -> None:
        await _load()
        from narrows_collector.running import leave

        await leave(self._context, key, Progress(key, self.board))

    async def _follow_demand(self) -> None:
        await self._changed.until(lambda: any(s.on_demand for s in self._specs.values()), None)
        await self._demand.follow()

    async def _install(self) -> Mapping[str, str]:
        specs, faults = (cache := self._subscriptions).specs, {}
        for name, spec in specs.items():
            try:
                await self.check(spec)
            except BadInput as error:
                faults[name] = error.detail
        self._specs, self._faults = specs, faults
        self._is_complete = cache.known and specs.keys() == cache.versions.keys()
        self._decide()
        return faults

    async def _demand_changed(self) -> Mapping[str, str]:
        self._decide()
        return {}

    def _decide(self) -> None:
        needed = {stream for demand in self._demand.specs.values() for stream in demand.streams}
        self.board.keep(list(self._specs))
        self._wanted = {}
        for name, spec in self._specs.items():
            key = session_key(self._context.settings.site, name, spec)
            progress = self.board.by_name[name]
            if fault := self._faults.get(name):
                self._wanted[key] = _Wanted(progress, None)
                progress.set("disconnected", fault)
            elif not spec.on_demand or not needed.isdisjoint(map(fold, spec.streams)):
                self._wanted[key] = _Wanted(progress, spec)
            elif self._demand.known:
                progress.set("idle", _NOT_NEEDED)
            else:
                self._wanted[key] = _Wanted(progress, None)
                progress.set("idle", _DEMAND_UNKNOWN)
        self._changed.notify()


async def _load() -> None:
    """An idle collector never does this, and it takes too long for the event loop."""
    await asyncio.to_thread(import_module, "narrows_collector.running")
