"""The requirements that bear on this site: its own, and those from above."""

import asyncio
from typing import Any

from narrows.algorithms.summaries.admission import Asked, forbidden
from narrows.model.fleet import digest_of
from narrows.model.names import fold
from narrows.model.requirements import Need, Requirement
from narrows.model.retention import Privacy
from narrows.model.subscriptions import Demand
from narrows_manager.fleet.obedience import Obedience
from narrows_manager.resources import Resources


class Needs:
    def __init__(
        self, site: str, requirements: Resources, privacy: Resources, obedience: Obedience
    ) -> None:
        self._site = site
        self._requirements = requirements
        self._privacy = privacy
        self._obedience = obedience

    def own(self, name: str, spec: dict[str, Any]) -> Need:
        """A site does not know its own labels, so only `all` or its name selects it."""
        requirement = Requirement(**spec)
        here = requirement.select.selects(self._site, {})
        key = digest_of([fold(self._site), fold(name)])
        return Need(id=key, requirement=requirement, here=here, onward=True)

    async def rule(self, stream: str) -> Privacy | None:
        return (await self._rules()).get(fold(stream))

    async def here(self) -> dict[str, Asked]:
        """Those that this site is to meet, by id."""
        given = await self._given() if self._obedience.permits("resources") else []
        return {
            need.id: Asked(need.requirement, from_above)
            for needs, from_above in ((given, True), (await self._own(), False))
            for need in needs
            if need.here
        }

    async def demand(self) -> Demand:
        """A need that is refused for its columns or budget counts, since rows may yet mend that."""
        rules = await self._rules()
        streams = {
            stream
            for requirement, from_above in (await self.here()).values()
            for stream in [fold(requirement.stream)]
            if not (from_above and forbidden(requirement, rules.get(stream), self._site))
        }
        return Demand(streams=sorted(streams))

    async def onward(self) -> list[Need]:
        """Those to hand down. What could not pass this site on its way up is not made below."""
        given = await self._given() if self._obedience.permits("below") else []
        rules = await self._rules()

        def passes(requirement: Requirement) -> bool:
            return not forbidden(requirement, rules.get(fold(requirement.stream)), self._site)

        return [n for n in given if n.onward and passes(n.requirement)] + await self._own()

    async def _own(self) -> list[Need]:
        specs = await self._requirements.specs()
        return await asyncio.to_thread(lambda: [self.own(*each) for each in sorted(specs.items())])

    async def _given(self) -> list[Need]:
        return (await self._obedience.read()).needs

    async def _rules(self) -> dict[str, Privacy]:
        specs = (await self._privacy.specs()).values()
        return {fold(spec["stream"]): Privacy(**spec) for spec in specs}
