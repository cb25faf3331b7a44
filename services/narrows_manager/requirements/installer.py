"""Keeps this site's aggregators to the fewest that meet its needs, and judges a need here."""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from narrows.algorithms.summaries.admission import Admission, Asked, Conditions, Refusal
from narrows.algorithms.summaries.planning import meet
from narrows.algorithms.summaries.precision import completed
from narrows.model.errors import BadInput, NarrowsError, NotFound, TooLarge
from narrows.model.fleet import digest_of
from narrows.model.names import fold
from narrows.model.requirements import CAPACITY_PATH, Capacity, Verdict
from narrows.model.subscriptions import Demand
from narrows.model.summaries import Installed
from narrows.runtime.service import Context
from narrows_manager import resources
from narrows_manager.kinds import REQUIRED
from narrows_manager.publisher import Publisher
from narrows_manager.requirements.needs import Needs
from narrows_manager.resources import Resources

log = logging.getLogger(__name__)

_REVIEW_S, _RETRY_S = 60, 2
_DATASTORE_WITHIN_S = 10


class Installer:
    def __init__(
        self,
        context: Context,
        needs: Needs,
        aggregators: Resources,
        retention: Resources,
        demand: Publisher[Demand],
    ) -> None:
        self._site = context.settings.site
        self._peers = context.peers
        self._needs = needs
        self._aggregators = aggregators
        self._retention = retention
        self._demand = demand
        self._changed = asyncio.Event()
        self._refusals: set[Refusal] = set()
        self._fault: str | None = None

    def look_again(self) -> None:
        self._changed.set()

    async def run(self) -> None:
        """Columns and rates change unannounced, so while there are needs it reviews them."""
        while True:
            self._changed.clear()
            try:
                wait_s, self._fault = _REVIEW_S if await self._reconcile() else None, None
            except NarrowsError as error:
                if not self._fault:
                    log.warning("Requirements are held up", extra={"reason": error.detail})
                wait_s, self._fault = _RETRY_S, error.detail
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), wait_s)

    async def judge(self, key: str, asked: Asked) -> Verdict:
        """As if the site had this need, in place of any with its key."""
        verdict, stream = partial(Verdict, site=self._site), fold(asked.requirement.stream)
        try:
            wanted = await asyncio.to_thread(completed, asked.requirement)
        except BadInput as error:
            return verdict(state="refused", reason=f"At {self._site!r}: {error.detail}")
        # Before the datastore is asked, so that its progress is with these.
        views = [v for v in await self._aggregators.all() if fold(v.spec["stream"]) == stream]
        conditions = await self._conditions(stream)
        others = _of_stream(await self._needs.here(), stream)
        admission = await asyncio.to_thread(_admit, others | {key: asked}, conditions)

        at_work = meet([*conditions.own, *conditions.installed], wanted)
        if key in others and at_work == (key in admission.refusals):
            self.look_again()
        if refusal := admission.refusals.get(key):
            offer = await asyncio.to_thread(admission.offer, key)
            return verdict(state="refused", reason=refusal.reason, cause=refusal.cause, offer=offer)
        if not at_work:
            return verdict(state="pending", reason=self._fault)
        if any(view.status.state == "pending" for view in views):
            return verdict(state="pending", reason="Its datastore has yet to apply it.")
        if error_there := next((view.status.error for view in views if view.status.error), None):
            return verdict(state="refused", reason=f"Its datastore says: {error_there}.")
        capacity = conditions.capacity
        if capacity.summarised < capacity.partitions:
            done = 100 * capacity.summarised // capacity.partitions
            return verdict(state="back-filling", reason=f"{done}% of its partitions are done.")
        empty = "It has no rows of the stream yet." if capacity.stream_schema is None else None
        return verdict(state="ready", reason=empty)

    async def _reconcile(self) -> bool:
        """Whether there is any need."""
        await self._demand.publish(await self._needs.demand())
        asked, refusals = await self._needs.here(), set[Refusal]()
        wanted: dict[str, dict[str, Any]] = {}
        for stream in sorted({fold(each.requirement.stream) for each in asked.values()}):
            conditions = await self._conditions(stream)
            admission = await asyncio.to_thread(_admit, _of_stream(asked, stream), conditions)
            wanted |= {_name(each): each.model_dump(mode="json") for each in admission.aggregators}
            refusals.update(admission.refusals.values())
        for refusal in refusals - self._refusals:
            log.warning("A requirement is refused", extra={"reason": refusal.reason})
        self._refusals = refusals

        await self._install(wanted)
        return bool(asked)

    async def _install(self, wanted: dict[str, dict[str, Any]]) -> None:
        """Additions come first, so that a need which moves to another aggregator is never unmet."""
        held, full = await self._aggregators.specs(), None
        for name, spec in wanted.items():
            try:
                if held.get(name) != spec:
                    await self._aggregators.put(name, spec, resources.Conditions())
            except TooLarge as error:
                full = error
        for name in held.keys() - wanted.keys():
            if name.startswith(REQUIRED):
                with suppress(NotFound):
                    await self._aggregators.delete(name, resources.Conditions())
        if full:
            raise full

    async def _conditions(self, stream: str) -> Conditions:
        capacity = await self._peers.fetch(
            "datastore",
            CAPACITY_PATH,
            Capacity,
            params={"stream": stream},
            within_s=_DATASTORE_WITHIN_S,
        )
        specs = (await self._aggregators.specs()).items()
        held = await asyncio.to_thread(
            _readable, {name: spec for name, spec in specs if fold(spec["stream"]) == stream}
        )
        rules = (await self._retention.specs()).values()
        return Conditions(
            site=self._site,
            capacity=capacity,
            privacy=await self._needs.rule(stream),
            has_budget=any(fold(rule["stream"]) == stream and rule["max_bytes"] for rule in rules),
            own=[each for name, each in held.items() if not name.startswith(REQUIRED)],
            installed=[each for name, each in held.items() if name.startswith(REQUIRED)],
        )


def _of_stream(asked: Mapping[str, Asked], stream: str) -> dict[str, Asked]:
    return {key: each for key, each in asked.items() if fold(each.requirement.stream) == stream}


def _admit(asked: Mapping[str, Asked], conditions: Conditions) -> Admission:
    """A form that is not installed here holds up no other."""
    known = _readable({key: each.requirement for key, each in asked.items()})
    return Admission({key: asked[key] for key in known}, conditions)


def _readable(specs: Mapping[str, object]) -> dict[str, Installed]:
    found = {}
    for name, spec in specs.items():
        with suppress(BadInput):
            found[name] = completed(Installed.model_validate(spec))
    return found


def _name(aggregator: Installed) -> str:
    content = aggregator.model_dump(mode="json", exclude={"resolution"})
    return f"{REQUIRED}{aggregator.form[:40]}-{digest_of(content)}"
