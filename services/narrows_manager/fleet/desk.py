"""What an operator, or the parent, asks about all the sites below. Each tier asks the next."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from pydantic import BaseModel

from narrows.model.errors import Conflict, NarrowsError, NotFound
from narrows.model.fleet import Plan, Selector, SiteState, SiteStates, Standing
from narrows.model.names import fold
from narrows.runtime.remote import Remote
from narrows_manager.fleet.children import Child
from narrows_manager.fleet.messages import (
    ANSWER_WITHIN_S,
    Ask,
    LogsOf,
    Preview,
    RotateBelow,
    StatesBelow,
    StatusOf,
    ask_child,
)
from narrows_manager.fleet.reconciler import AWAY, Reconciler, standing_after
from narrows_manager.fleet.rotation import Rotations

M = TypeVar("M", bound=BaseModel)


class Desk:
    def __init__(self, remote: Remote, reconciler: Reconciler, rotations: Rotations) -> None:
        self._remote = remote
        self._reconciler = reconciler
        self._rotations = rotations

    async def states(self, within_s: float = ANSWER_WITHIN_S) -> list[SiteState]:
        children = await self._reconciler.children()
        own = await self._reconciler.states(children)
        ask = StatesBelow(within_s=within_s)
        return own + await _of_each(children, lambda child: self._ask_below(child, ask))

    async def preview(self, plan: Plan, within_s: float = ANSWER_WITHIN_S) -> list[SiteState]:
        """What each site says that `plan` would change there."""
        children = await self._reconciler.children(plan)

        async def of(child: Child) -> list[SiteState]:
            if child.orders.is_empty and not await self._reconciler.has_had_orders(child):
                unselected = Standing(state="not selected")
                return [child.state(unselected), *_below(child, unselected)]
            try:
                states = await self._ask(child, Preview(orders=child.orders, within_s=within_s))
            except NarrowsError as error:
                standing = standing_after(error)
                if not child.site.connected:
                    standing = Standing(state="pending", reason=AWAY, changes=_wanted(child))
                return [child.state(standing), *_below(child, standing_after(error))]
            return [
                each.model_copy(update={"labels": child.labels})
                if each.site == child.site.name
                else each
                for each in states
            ]

        return await _of_each(children, of)

    async def rotate(self, select: Selector, within_s: float = ANSWER_WITHIN_S) -> list[SiteState]:
        """Order it. A site that is `pending` in the answer has the order, or had it already."""

        async def of(child: Child) -> list[SiteState]:
            states = []
            if select.selects(child.site.name, child.labels):
                try:
                    await self._rotations.order(child.site.name)
                    self._reconciler.ask_again(child.site.name)
                    states.append(child.state(Standing(state="pending")))
                except Conflict as error:
                    states.append(child.state(standing_after(error)))
            if any(select.may_select(site.name) for site in child.below):
                ask = RotateBelow(select=select, within_s=within_s)
                below = await self._ask_below(child, ask, state="failed")
                states += [each for each in below if select.may_select(each.site)]
            return states

        return await _of_each(await self._reconciler.children(), of)

    async def fetch(self, ask: StatusOf | LogsOf, answer: type[M]) -> M:
        for site in (await self._remote.sites()).sites:
            if fold(site.name) == fold(ask.site):
                return await ask_child(self._remote, site.via, ask, answer)
        raise NotFound(f"There is no site {ask.site!r} below this one. See `narrows status`.")

    async def _ask_below(self, child: Child, ask: Ask, **if_unreached: Any) -> list[SiteState]:
        if not child.below:
            return []
        try:
            return await self._ask(child, ask)
        except NarrowsError as error:
            return _below(child, standing_after(error).model_copy(update=if_unreached))

    async def _ask(self, child: Child, ask: Ask) -> list[SiteState]:
        """A child speaks only for its own branch."""
        answer = await ask_child(self._remote, child.site.name, ask, SiteStates)
        known = {fold(site.name) for site in (child.site, *child.below)}
        if all(fold(each.site) in known for each in answer.sites):
            return answer.sites
        elsewhere = {
            fold(site.name)
            for site in (await self._remote.sites()).sites
            if site.via != child.site.name
        }
        return [each for each in answer.sites if fold(each.site) not in elsewhere]


async def _of_each(
    children: list[Child], of: Callable[[Child], Awaitable[list[SiteState]]]
) -> list[SiteState]:
    return [state for states in await asyncio.gather(*map(of, children)) for state in states]


def _below(child: Child, standing: Standing) -> list[SiteState]:
    return [
        SiteState(site=site.name, connected=site.connected, **standing.model_dump())
        for site in child.below
    ]


def _wanted(child: Child) -> list[str]:
    resources = child.orders.resources.items()
    return [f"want {kind} {name}" for kind, specs in resources for name in specs] + [
        f"want setting {key}" for key in child.orders.settings
    ]
