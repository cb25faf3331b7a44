"""This site's own requirements: refusing one that cannot be met, and giving each its status."""

import asyncio
from typing import Any

import orjson

from narrows.algorithms.summaries.admission import coarsest
from narrows.model.errors import Conflict, TooLarge
from narrows.model.names import check_name, fold
from narrows.model.quantities import in_words
from narrows.model.requirements import REQUIREMENT, Need, Requirement, Verdict
from narrows.model.wording import counted
from narrows_manager.consumers import State, Status
from narrows_manager.requirements.inquiry import Inquiry
from narrows_manager.requirements.needs import Needs
from narrows_manager.resources import Resources, ResourceView

MAX_REQUIREMENTS_BYTES = 64 * 1024
"""All of a site's own, since they travel together."""

_ANSWER_WITHIN_S = 20
_ASKED_AT_ONCE = 8
_MAX_ROUNDS = 8


class RequirementStatus(Status):
    sites: list[Verdict]


class Registry:
    def __init__(self, requirements: Resources, needs: Needs, inquiry: Inquiry) -> None:
        self._requirements = requirements
        self._needs = needs
        self._inquiry = inquiry
        self._asking = asyncio.Semaphore(_ASKED_AT_ONCE)

    async def admit(self, name: str, spec: dict[str, Any]) -> RequirementStatus:
        """Its status once stored. Raises Conflict, with an `offer`, if a site cannot meet it."""
        need = self._needs.own(check_name(REQUIREMENT, name), spec)
        stored = (await self._requirements.specs()).items()
        others = [each for other, each in stored if fold(other) != fold(name)]
        if len(orjson.dumps([*others, spec])) > MAX_REQUIREMENTS_BYTES:
            raise TooLarge(
                f"A site's requirements may take {MAX_REQUIREMENTS_BYTES // 1024} KiB in all. "
                "Remove one first."
            )
        verdicts = await self._verdicts(need)
        if not (refusals := [each for each in verdicts if each.cause]):
            return _status(need, verdicts)
        offer, more = await self._offer(need, refusals), len(refusals) - 1
        words = [refusals[0].reason or ""]
        words += [f"It is refused at {counted(more, 'more site')}."] if more else []
        if offer:
            words += [f"What can be offered is {_in_words(offer)}."]
        elif any(each.cause == "budget" for each in refusals):
            words += ["Nothing coarser fits either. Remove other summaries, or select fewer sites."]
        raise Conflict(
            " ".join(words),
            offer=offer and offer.as_written(),
            sites=[each.model_dump(mode="json", exclude_defaults=True) for each in refusals],
        )

    async def with_sites(self, view: ResourceView) -> ResourceView:
        need = self._needs.own(view.name, view.spec)
        return view.model_copy(update={"status": _status(need, await self._verdicts(need))})

    async def _offer(self, need: Need, refusals: list[Verdict]) -> Requirement | None:
        """One that no site refuses. What suits one may not suit another, so all are asked again."""
        for _ in range(_MAX_ROUNDS):
            if len(offers := [each.offer for each in refusals if each.offer]) < len(refusals):
                return None
            offer = coarsest(offers)
            verdicts = await self._verdicts(need.model_copy(update={"requirement": offer}))
            if not (refusals := [each for each in verdicts if each.cause]):
                return offer
        return None

    async def _verdicts(self, need: Need) -> list[Verdict]:
        async with self._asking:
            return await self._inquiry.verdicts(need, _ANSWER_WITHIN_S, from_above=False)


def _status(need: Need, verdicts: list[Verdict]) -> RequirementStatus:
    select, known = need.requirement.select, {fold(each.site) for each in verdicts}
    verdicts = verdicts + [
        Verdict(site=name, state="pending", reason="There is no such site yet.", connected=False)
        for name in ([] if select.labels else dict.fromkeys(select.sites))
        if fold(name) not in known
    ]
    error = next((each.reason for each in verdicts if each.state == "refused"), None)
    ready = verdicts and all(each.state == "ready" for each in verdicts)
    state: State = "failed" if error else "applied" if ready else "pending"
    return RequirementStatus(state=state, error=error, sites=verdicts)


def _in_words(offer: Requirement) -> str:
    error = f" and an error of {offer.error:g}" if offer.error else ""
    return f"the form {offer.form} with a resolution of {in_words(offer.resolution)}{error}"
