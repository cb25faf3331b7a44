"""Asks the sites about a requirement. Each judges itself, and each tier asks the next."""

import asyncio
from typing import Any

from narrows.algorithms.summaries.admission import Asked, forbidden, permitted
from narrows.model.errors import BadInput, Forbidden, NarrowsError
from narrows.model.names import fold
from narrows.model.requirements import Need, Verdict, Verdicts
from narrows.runtime.remote import Remote
from narrows.runtime.service import Context
from narrows_manager.fleet.children import Child, needs_for
from narrows_manager.fleet.messages import Judge, ask_child
from narrows_manager.fleet.obedience import Obedience
from narrows_manager.fleet.reconciler import AWAY, Reconciler
from narrows_manager.requirements.installer import Installer
from narrows_manager.requirements.needs import Needs


class Inquiry:
    def __init__(
        self,
        context: Context,
        obedience: Obedience,
        needs: Needs,
        installer: Installer,
        reconciler: Reconciler,
    ) -> None:
        self._site = context.settings.site
        self._peers = context.peers
        self._obedience = obedience
        self._needs = needs
        self._installer = installer
        self._reconciler = reconciler

    async def verdicts(self, need: Need, within_s: float, *, from_above: bool) -> list[Verdict]:
        """Of each site in this branch that it selects. The need does not have to be stored."""
        here, below = await asyncio.gather(
            self._here(need, from_above), self._below(need, within_s, from_above)
        )
        return here + below

    async def _here(self, need: Need, from_above: bool) -> list[Verdict]:
        if not (need.here and self._peers.has("datastore")):
            return []
        try:
            if from_above:
                self._obedience.require("resources")
            return [await self._installer.judge(need.id, Asked(need.requirement, from_above))]
        except NarrowsError as error:
            return [Verdict(site=self._site, **_after(error))]

    async def _below(self, need: Need, within_s: float, from_above: bool) -> list[Verdict]:
        if not (need.onward and self._peers.has("broker")):
            return []
        children = await self._reconciler.children()
        try:
            if from_above:
                self._obedience.require("below")
        except Forbidden as error:
            return [each for child in children for each in _unasked(child, need, _after(error))]
        answers = await asyncio.gather(*(self._ask(child, need, within_s) for child in children))
        verdicts = [each for answer in answers for each in answer]
        rule = await self._needs.rule(need.requirement.stream) if from_above else None
        if rule and (refusal := forbidden(need.requirement, rule, self._site)):
            offer = await asyncio.to_thread(permitted, need.requirement, rule)
            bound = {"state": "refused", "offer": offer, **refusal._asdict()}
            return [each.model_copy(update=bound) for each in verdicts]
        return verdicts

    async def _ask(self, child: Child, need: Need, within_s: float) -> list[Verdict]:
        if not (theirs := needs_for([need], child.site.name, child.labels, child.below)):
            return []
        if not child.site.connected:
            return _unasked(child, need, {"state": "pending", "reason": AWAY})
        ask = Judge(need=theirs[0], within_s=within_s)
        try:
            answer = await ask_child(Remote(self._peers), child.site.name, ask, Verdicts)
        except NarrowsError as error:
            return _unasked(child, need, _after(error))
        branch = {fold(site.name) for site in (child.site, *child.below)}
        return [each for each in answer.sites if fold(each.site) in branch]


def _after(error: NarrowsError) -> dict[str, Any]:
    return {
        "state": "refused" if isinstance(error, BadInput) else "pending",
        "reason": error.detail,
    }


def _unasked(child: Child, need: Need, verdict: dict[str, Any]) -> list[Verdict]:
    """Only the child knows the labels of the sites below it, so any of those may be meant."""
    select = need.requirement.select
    sites = [child.site] if select.selects(child.site.name, child.labels) else []
    sites += [site for site in child.below if select.may_select(site.name)]
    return [Verdict(site=site.name, connected=site.connected, **verdict) for site in sites]
