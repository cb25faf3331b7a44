"""The plan for the sites below: the parent's entries, and then this site's own."""

from collections.abc import Callable

from narrows.model.fleet import Entry, Orders, Plan
from narrows_manager.fleet.obedience import Obedience
from narrows_manager.resources import Conditions, Resources

_NAME = "plan"


class Planning:
    def __init__(self, plans: Resources, obedience: Obedience) -> None:
        self.changed: Callable[[], None] = lambda: None
        self._plans = plans
        self._obedience = obedience

    async def revised(self, entries: list[Entry] | None, *, retry: bool) -> Plan:
        """This site's own plan, as it would be with `entries`. None keeps those that it has."""
        own = await self._own()
        return Plan(
            entries=own.entries if entries is None else entries, attempt=own.attempt + retry
        )

    async def store(self, plan: Plan) -> None:
        await self._plans.put(_NAME, plan.model_dump(mode="json"), Conditions())

    async def in_force(self, own: Plan | None = None, orders: Orders | None = None) -> Plan:
        """Either part can be supposed, for a dry run."""
        own = own or await self._own()
        if not self._obedience.permits("below"):
            return own
        orders = orders or (await self._obedience.read()).orders
        return Plan(entries=orders.below + own.entries, attempt=orders.attempt + own.attempt)

    async def _own(self) -> Plan:
        return Plan(**(await self._plans.specs()).get(_NAME, {"entries": []}))
