"""Gives each pipeline that is spread over sites a steward, and wakes it when there is news."""

import asyncio
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from narrows.backends.state import StateStore
from narrows.model.errors import Unavailable
from narrows.model.fleet import digest_of
from narrows.model.link import Site
from narrows.model.names import fold
from narrows.model.pipelines import Pipeline
from narrows.model.resources import PIPELINE, SHARE, Resource
from narrows.model.sites import SITE_RECORD
from narrows.model.spread import Placement
from narrows.runtime.outside import Outside
from narrows.runtime.remote import Remote
from narrows.runtime.service import Context
from narrows.runtime.tasks import Signal
from narrows_manager.consumers import Status
from narrows_manager.fleet.obedience import Obedience
from narrows_manager.fleet.records import DEPLOYMENTS, Records
from narrows_manager.placement.agent import Agent
from narrows_manager.placement.losses import Losses
from narrows_manager.placement.steward import Occasion, Parts, Record, Steward
from narrows_manager.resources import Resources

_RETRY_S = 2
# Children take a moment to dial a parent that has just started, and are not lost meanwhile.
_SETTLING_S = 5


class _Status(Status):
    placement: Placement


class Placer:
    def __init__(
        self, context: Context, store: StateStore, by_kind: Mapping[str, Resources]
    ) -> None:
        self._context, self._pipelines = context, by_kind[PIPELINE]
        self._labels, self._remote = by_kind[SITE_RECORD], Remote(context.peers)
        obedience = Obedience(context.settings, store)
        self.agent = Agent(context, obedience, by_kind[SHARE], self._labels)
        losses = Losses(Outside(context.settings), self._pipelines)
        self._parts = Parts(context, self.agent, Records(store, DEPLOYMENTS, Record), losses)
        self._stewards: dict[str, Steward] = {}
        self._tended: set[str] = set()
        self._news, self._round, self._has_begun = Signal(), 0, asyncio.Event()
        self._pipelines.on_change, self._pipelines.elaborate = self.wake, self._status

    def wake(self) -> None:
        self._round += 1
        self._news.notify()

    async def check(self, name: str, pipeline: Pipeline) -> None:
        """Raises BadInput. What it has worked out is used if the pipeline is then stored."""
        await self._has_begun.wait()
        steward = self._stewards.get(fold(name)) or Steward(self._parts, Record(name=name))
        is_update = await self._spec(fold(name)) is not None
        occasion: Occasion = "update" if is_update else "creation"
        proposal = await steward.propose(pipeline, await self._sites(), "if it pays", occasion)
        self._stewards.setdefault(fold(name), steward).proposal = proposal
        self.wake()

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                if self._context.peers.has("broker"):
                    tasks.create_task(self._watch_the_tree())
                while True:
                    seen = self._round
                    with suppress(Unavailable):
                        await self._appoint(tasks)
                        await self._rest(seen, math.inf)
                        continue
                    await asyncio.sleep(_RETRY_S)
        finally:
            await self._parts.losses.close()

    async def _appoint(self, tasks: asyncio.TaskGroup) -> None:
        delay_s = 0
        if not self._has_begun.is_set():
            await self.agent.drop_unpermitted()
            for key, record in (await self._parts.records.all()).items():
                self._stewards[key], delay_s = Steward(self._parts, record), _SETTLING_S
            self._has_begun.set()
        for name, spec in (await self._pipelines.specs()).items():
            if fold(name) not in self._stewards and _is_spread(spec):
                self._stewards[fold(name)] = Steward(self._parts, Record(name=name))
        for key in self._stewards.keys() - self._tended:
            self._tended.add(key)
            tasks.create_task(self._tend(key, delay_s))

    async def _tend(self, key: str, delay_s: float) -> None:
        steward = self._stewards[key]
        await asyncio.sleep(delay_s)
        while True:
            seen, rest_s = self._round, float(_RETRY_S)
            with suppress(Unavailable):
                spec = await self._spec(key)
                labels = digest_of(await self._labels.specs())
                rest_s = await steward.step(spec, await self._sites(), labels)
                self._report()
                if not (spec or steward.proposal or steward.record.holders) and seen == self._round:
                    del self._stewards[key]
                    self._tended.discard(key)
                    await self._parts.records.delete(steward.record.name)
                    return
            await self._rest(seen, rest_s)

    async def _spec(self, key: str) -> dict[str, Any] | None:
        specs = (await self._pipelines.specs()).items()
        return next((spec for name, spec in specs if fold(name) == key and _is_spread(spec)), None)

    def _report(self) -> None:
        faults = (f"{one.record.name}: {one.fault}" for one in self._stewards.values() if one.fault)
        self._context.health.report("placement", next(faults, None), quietly=True)

    async def _rest(self, seen: int, rest_s: float) -> None:
        await self._news.until(lambda: self._round != seen, None if rest_s == math.inf else rest_s)

    async def _watch_the_tree(self) -> None:
        async for tree, _ in self._remote.trees():
            for steward in self._stewards.values():
                steward.rollout.forget({one.name for one in tree.sites if not one.connected})
            self.wake()

    async def _sites(self) -> list[Site]:
        sites = (await self._remote.sites()).sites if self._context.peers.has("broker") else []
        return [one for one in sites if not one.unseen]

    def _status(self, resource: Resource, status: Status) -> Status:
        if not _is_spread(resource.spec):
            return status
        steward = self._stewards.get(fold(resource.name))
        placement = steward.placement(resource.spec) if steward else Placement(state="pending")
        if placement.state in ("failed", "rolled back"):
            status = Status(state="failed", error=placement.reason)
        elif placement.state == "pending" and status.state == "applied":
            status = Status(state="pending")
        return _Status(**dict(status), placement=placement)


def _is_spread(spec: dict[str, Any]) -> bool:
    if not any("at" in box or "pool" in box for box in spec.get("boxes", {}).values()):
        return False
    try:
        return Pipeline.model_validate(spec).is_spread
    except ValidationError:
        return False
