"""Brings the sites to a deployment: all are checked first, and each follows its parent."""

import asyncio
from collections.abc import Collection
from itertools import groupby

from narrows.algorithms.placement.problem import path_up
from narrows.model.errors import NarrowsError, SiteUnreachable, Unavailable
from narrows.model.spread import Deployed, Share, share_name
from narrows_manager.placement.agent import LACKS_IT, Agent
from narrows_manager.placement.deployment import Deployment
from narrows_manager.placement.messages import Apply, AskCheck, Done, Withdraw
from narrows_manager.placement.scouting import at_site

AWAY = Deployed(state="pending", reason="It is out of reach, and follows when it returns.")
_WAITING = Deployed(state="pending", reason="Its parent goes first.")


class Rollout:
    def __init__(self, agent: Agent, name: str) -> None:
        self.standing: dict[str, Deployed] = {}
        self._agent, self._name = agent, name
        self._confirmed: dict[str, Share] = {}
        """What each site has said that it runs, since it last connected."""

    def forget(self, sites: Collection[str]) -> None:
        self._confirmed = {site: one for site, one in self._confirmed.items() if site not in sites}

    async def check(self, deployment: Deployment, away: Collection[str]) -> None:
        """Raises BadInput with the first site that could not run its share."""

        async def check_at(site: str, share: Share) -> None:
            try:
                await self._agent.ask(site, AskCheck(name=self._name_at(site), share=share), Done)
            except NarrowsError as error:
                if not isinstance(error, SiteUnreachable):
                    raise at_site(site, error) from None

        shares = await asyncio.to_thread(lambda: deployment.shares)
        due = {
            s: one for s, one in shares.items() if s not in away and self._confirmed.get(s) != one
        }
        for outcome in await asyncio.gather(
            *map(check_at, due, due.values()), return_exceptions=True
        ):
            if outcome:
                raise outcome

    async def apply(self, deployment: Deployment, away: Collection[str]) -> str | None:
        """Returns why a site has failed, if any has. Those below it are then left as they are."""
        shares = await asyncio.to_thread(lambda: deployment.shares)
        standing = self.standing = {
            site: Deployed(state="applied" if self._confirmed.get(site) == share else "pending")
            for site, share in shares.items()
        }

        async def apply_at(site: str) -> None:
            if site in away:
                standing[site] = AWAY
            elif (up := deployment.parents.get(site)) and standing[up].state != "applied":
                standing[site] = _WAITING
            elif standing[site].state != "applied":
                standing[site] = await self._give(site, shares[site])

        for _, tier in groupby(shares, lambda site: len(path_up(deployment.parents, site))):
            await asyncio.gather(*map(apply_at, tier))
        failures = (
            f"At {site}: {one.reason}" for site, one in standing.items() if one.state == "failed"
        )
        return next(failures, None)

    async def withdraw(self, sites: Collection[str]) -> set[str]:
        """Returns those that are rid of it."""

        async def withdraw_at(site: str) -> set[str]:
            try:
                await self._agent.ask(site, Withdraw(name=self._name_at(site)), Done)
            except NarrowsError:
                return set()
            return {site}

        self.forget(sites)
        return set().union(*await asyncio.gather(*map(withdraw_at, sites)))

    async def _give(self, site: str, share: Share) -> Deployed:
        ask = Apply(name=self._name_at(site), digest=await asyncio.to_thread(lambda: share.digest))
        try:
            is_known_to_lack = self._confirmed.pop(site, None) is not None
            found = LACKS_IT if is_known_to_lack else await self._agent.ask(site, ask, Deployed)
            if found == LACKS_IT:
                ask.share = share
                found = await self._agent.ask(site, ask, Deployed)
        except NarrowsError as error:
            state = "pending" if isinstance(error, Unavailable) else "failed"
            return Deployed.model_validate({"state": state, "reason": error.detail})
        if found.state == "applied":
            self._confirmed[site] = share
        return found

    def _name_at(self, site: str) -> str:
        return share_name(self._name, self._agent.site, site)
