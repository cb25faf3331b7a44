"""Puts a parent's settings on trial, and keeps them or rolls them back.

A trial is passed when every process has restarted on it, and the parent then gets a call through.
"""

import asyncio
import logging
import secrets
import time
from contextlib import suppress

from narrows.model.errors import NarrowsError, NotFound, Unavailable
from narrows.model.fleet import Orders, Standing, digest_of
from narrows.model.link import Uplink
from narrows.model.site_settings import FROM_PARENT, Attempt, SiteSettings, Trial, Values
from narrows.runtime.enrolment import read_enrolment
from narrows.runtime.parent_settings import workable
from narrows.runtime.remote import Remote
from narrows.runtime.restarts import ATTEMPT_PATH
from narrows.runtime.service import Context
from narrows_manager.fleet.lockouts import check_min_free_bytes
from narrows_manager.fleet.obedience import Obedience
from narrows_manager.resources import Conditions, Resources

log = logging.getLogger(__name__)

_CHECK_EVERY_S = 0.5
_ANSWER_WITHIN_S = 3
_ON_TRIAL = Standing(state="pending", reason="It is trying the settings.", on_trial=True)


class GivenSettings:
    def __init__(self, context: Context, obedience: Obedience, resources: Resources) -> None:
        self._context = context
        self._obedience = obedience
        self._resources = resources
        self._enrolment = joined.id if (joined := read_enrolment(context.folder)) else None
        self._deciding = asyncio.Lock()
        self._begun = asyncio.Event()

    async def trial(self) -> Trial | None:
        return (await self._held()).trial

    async def preview(self, orders: Orders) -> Standing:
        kept, wanted = (await self._held()).kept, orders.settings
        if wanted or kept:
            self._obedience.require("settings")
        values = workable(wanted)
        if wanted == kept:
            return Standing(state="applied")
        remembered = await self._obedience.read()
        if remembered.rejected == _mark(wanted, orders.attempt):
            return Standing(state="rolled back", reason=remembered.why_rejected)
        if wanted.get("min_free_bytes") not in (None, kept.get("min_free_bytes")):
            await check_min_free_bytes(self._context.peers, values["min_free_bytes"])
        changes = [f"unset {key}" for key in kept if key not in wanted]
        for key, value in wanted.items():
            if kept.get(key) != value:
                # A URL may hold a password.
                changes.append(f"set {key}" if "@" in value else f"set {key} to {value}")
        return Standing(state="pending", changes=[*changes, "restart"])

    async def follow(self, orders: Orders) -> Standing:
        """Only for a call from the parent, which it takes as proof of the link."""
        async with self._deciding:
            if (trial := await self.trial()) and not await self._judge(trial, proven=True):
                return _ON_TRIAL
            standing = await self.preview(orders)
            if standing.state == "applied":
                await self._obedience.update(rejected=None, why_rejected=None)
            if standing.state != "pending":
                return standing
            uplink = await self._uplink()
            trial = Trial(
                id=f"{_mark(orders.settings, orders.attempt)}.{secrets.token_hex(4)}",
                values=orders.settings,
                within_s=self._context.settings.settings_trial_s,
                parent=uplink.parent if uplink else None,
            )
            self._begun.set()
            await self._put((await self._held()).kept, trial)
            return _ON_TRIAL

    async def run(self) -> None:
        watched: tuple[str, float] | None = None
        while True:
            try:
                async with self._deciding:
                    self._begun.clear()
                    await self._drop_if_disowned()
                    if trial := await self.trial():
                        if not watched or watched[0] != trial.id:
                            watched = trial.id, time.monotonic() + trial.within_s
                        await self._judge(trial, late=time.monotonic() > watched[1])
                if not trial:
                    await self._begun.wait()
            except Unavailable as error:
                log.debug("Cannot judge the parent's settings: %s", error)
            await asyncio.sleep(_CHECK_EVERY_S)

    async def _judge(self, trial: Trial, *, proven: bool = False, late: bool = False) -> bool:
        """Whether the trial is over."""
        behind, failure = None, None
        for service in self._context.peers.one_of_each_process:
            attempt = Attempt()
            with suppress(NarrowsError):
                attempt = await self._context.peers.fetch(
                    service, ATTEMPT_PATH, Attempt, within_s=_ANSWER_WITHIN_S
                )
            if attempt.trial != trial.id:
                behind = service
            elif attempt.failure:
                where = f"The {service}'s process: " if self._context.peers.remote else ""
                failure = where + attempt.failure
        uplink = await self._uplink() if proven or late else None
        linked = uplink and uplink.connected and trial.parent in (None, uplink.parent)
        if proven and linked and not (behind or failure):
            await self._put(trial.values, None)
            log.info("Keeping the parent's settings")
            return True
        if late and not failure:
            what = f"The {behind} did not restart" if behind else "The link did not return"
            cause = uplink.error if uplink and uplink.error and not behind else ""
            failure = f"{what} within {trial.within_s:g} s. {cause}".strip()
        if failure:
            log.warning("Rolling back the parent's settings", extra={"reason": failure})
            await self._obedience.update(rejected=trial.id.partition(".")[0], why_rejected=failure)
            await self._put((await self._held()).kept, None)
        return failure is not None

    async def _drop_if_disowned(self) -> None:
        held = await self._held()
        if not self._obedience.permits("settings") or held.enrolment != self._enrolment:
            with suppress(NotFound):
                await self._resources.delete(FROM_PARENT, Conditions())

    async def _uplink(self) -> Uplink | None:
        try:
            return (await Remote(self._context.peers).sites(suspect=True)).uplink
        except Unavailable:
            return None

    async def _held(self) -> SiteSettings:
        return SiteSettings(**(await self._resources.specs()).get(FROM_PARENT, {}))

    async def _put(self, kept: Values, trial: Trial | None) -> None:
        spec = SiteSettings(kept=kept, trial=trial, enrolment=self._enrolment)
        await self._resources.put(FROM_PARENT, spec.model_dump(mode="json"), Conditions())


def _mark(values: Values, attempt: int) -> str:
    return digest_of([values, attempt])
