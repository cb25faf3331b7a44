"""Answers the parent's manager, as far as this site permits."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import assert_never

from pydantic import BaseModel

from narrows.model.errors import BadInput, Forbidden, Unavailable
from narrows.model.fleet import Orders, SiteState, SiteStates, Standing
from narrows.model.logs import LogLines
from narrows.model.names import fold
from narrows.model.requirements import Verdicts
from narrows.model.status import Status
from narrows.model.tokens import SecretHash
from narrows.runtime import recent_logs
from narrows.runtime.remote import Remote
from narrows.runtime.restarts import NEXT_SECRET_PATH, SWITCH_SECRET_PATH
from narrows.runtime.service import Context
from narrows_manager.fleet import messages
from narrows_manager.fleet.desk import Desk
from narrows_manager.fleet.given_resources import GivenResources
from narrows_manager.fleet.given_settings import GivenSettings
from narrows_manager.fleet.obedience import Obedience
from narrows_manager.fleet.planning import Planning
from narrows_manager.fleet.reconciler import standing_after
from narrows_manager.requirements.inquiry import Inquiry

_OWN_SERVICE_WITHIN_S = 10
# What is still under way comes first, since the parent asks again only after that.
_BY_WEIGHT = ("pending", "rolled back", "failed", "refused", "applied")


class Agent:
    def __init__(
        self,
        context: Context,
        obedience: Obedience,
        resources: GivenResources,
        settings: GivenSettings,
        planning: Planning,
        desk: Desk,
        inquiry: Inquiry,
    ) -> None:
        self.needs_changed: Callable[[], None] = lambda: None
        self._site = context.settings.site
        self._peers = context.peers
        self._obedience = obedience
        self._resources = resources
        self._settings = settings
        self._planning = planning
        self._desk = desk
        self._inquiry = inquiry
        self._following = asyncio.Lock()

    async def answer(self, ask: messages.Ask) -> BaseModel:
        match ask:
            case messages.Follow():
                return messages.Followed(standing=await self._follow(ask))
            case messages.Preview():
                return SiteStates(sites=await self._preview(ask))
            case messages.Require():
                return messages.Required(has_them=await self._take_needs(ask))
            case messages.Judge():
                verdicts = await self._inquiry.verdicts(ask.need, ask.onward_s, from_above=True)
                return Verdicts(sites=verdicts)
            case messages.NextSecret() | messages.SwitchSecret():
                self._obedience.require("rotate")
                return await self._rotate(ask)
            case messages.StatesBelow():
                self._obedience.require("below")
                return SiteStates(sites=await self._desk.states(ask.onward_s))
            case messages.RotateBelow():
                self._obedience.require("below")
                return SiteStates(sites=await self._desk.rotate(ask.select, ask.onward_s))
            case messages.StatusOf() | messages.LogsOf():
                self._obedience.require(ask.ask if self._is_me(ask.site) else "below")
                return await self.fetch(ask.model_copy(update={"within_s": ask.onward_s}))
        assert_never(ask)

    async def fetch(self, ask: messages.StatusOf | messages.LogsOf) -> BaseModel:
        """From this site or one below it."""
        if not self._is_me(ask.site):
            return await self._desk.fetch(ask, LogLines if ask.ask == "logs" else Status)
        if isinstance(ask, messages.LogsOf):
            return await recent_logs.of_site(self._peers, ask.wanted)
        return await self._peers.fetch(
            "manager", "/v1/status", Status, within_s=_OWN_SERVICE_WITHIN_S
        )

    async def _follow(self, ask: messages.Follow) -> Standing | None:
        async with self._following:
            if ask.orders is not None:
                await self._obedience.update(orders=ask.orders, digest=ask.digest)
                self._planning.changed()
            remembered = await self._obedience.read()
            if remembered.digest != ask.digest:
                return None
            orders = remembered.orders
            return await _together(
                self._resources.follow(orders.resources), self._settings.follow(orders)
            )

    async def _take_needs(self, ask: messages.Require) -> bool:
        """Whatever the permits, which count when the needs are used."""
        if ask.needs is not None:
            try:
                await self._obedience.update(needs=ask.needs, needs_digest=ask.digest)
            finally:
                self.needs_changed()
        return (await self._obedience.read()).needs_digest == ask.digest

    async def _preview(self, ask: messages.Preview) -> list[SiteState]:
        orders = ask.orders
        own = await _together(
            self._resources.preview(orders.resources), self._settings.preview(orders)
        )
        if own.state == "applied" and not (orders.resources or orders.settings):
            own = Standing(state="not selected")
        here = SiteState(site=self._site, connected=True, **own.model_dump())
        return [here, *await self._preview_below(orders, ask.onward_s)]

    async def _preview_below(self, orders: Orders, within_s: float) -> list[SiteState]:
        try:
            self._obedience.require("below")
        except Forbidden as error:
            refusal = standing_after(error).model_dump()
            sites = (await Remote(self._peers).sites()).sites
            return [
                SiteState(site=each.name, connected=each.connected, **refusal) for each in sites
            ]
        return await self._desk.preview(await self._planning.in_force(orders=orders), within_s)

    async def _rotate(self, ask: messages.NextSecret | messages.SwitchSecret) -> SecretHash:
        switching = isinstance(ask, messages.SwitchSecret)
        if switching and await self._settings.trial():
            raise Unavailable("It is trying new settings, which a restart would roll back.")
        return await self._peers.fetch(
            "broker",
            SWITCH_SECRET_PATH if switching else NEXT_SECRET_PATH,
            SecretHash,
            method="POST",
            json=ask.model_dump(),
            within_s=_OWN_SERVICE_WITHIN_S,
        )

    def _is_me(self, site: str) -> bool:
        return fold(site) == fold(self._site)


async def _together(*parts: Awaitable[Standing]) -> Standing:
    standings = []
    for part in parts:
        try:
            standings.append(await part)
        except (BadInput, Unavailable) as error:
            standings.append(standing_after(error))
    return Standing(
        state=min((each.state for each in standings), key=_BY_WEIGHT.index),
        reason=" ".join(each.reason for each in standings if each.reason) or None,
        changes=[change for each in standings for change in each.changes],
        on_trial=any(each.on_trial for each in standings),
    )
