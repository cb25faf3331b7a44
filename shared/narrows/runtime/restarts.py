"""Restarts a process in place when its parent's settings, or its link secret, have changed."""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from fastapi import APIRouter

from narrows.model.errors import NarrowsError
from narrows.model.site_settings import SITE_SETTINGS, Attempt, SiteSettings
from narrows.model.tokens import SecretHash
from narrows.runtime.health import Health
from narrows.runtime.launch import Launch
from narrows.runtime.resources import Consumer, ResourceCache

log = logging.getLogger(__name__)

ATTEMPT_PATH = "/internal/trial"
NEXT_SECRET_PATH = "/internal/link-secret/next"
SWITCH_SECRET_PATH = "/internal/link-secret/switch"

# The manager ends a trial. Past this, a process takes the manager for a victim of it.
_VERDICT_WITHIN_S = 30
_RETRY_S = 30


class Restarts:
    def __init__(
        self, launch: Launch, process: Consumer, folders: Sequence[Path], health: Health
    ) -> None:
        self.stop_server: Callable[[], None] = lambda: None
        self.wanted = False
        self._launch = launch
        self._health = health
        self._has_broker = "broker" in process.services
        self._changed = asyncio.Event()
        self._given = ResourceCache(
            process, SITE_SETTINGS, SiteSettings, self._changed.set, folders
        )
        if launch.fault:
            health.report("settings", launch.fault)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._given.follow())
            group.create_task(self._limit_trial())
            while await self._changed.wait():
                self._changed.clear()
                try:
                    if await asyncio.to_thread(self._launch.is_outdated):
                        await self._restart("The settings from the parent have changed")
                except NarrowsError as error:
                    await self._cannot_restart(error)

    def router(self) -> APIRouter:
        routes, secret, changing = APIRouter(), self._launch.link_secret, asyncio.Lock()

        @routes.get(ATTEMPT_PATH, include_in_schema=False)
        async def attempt() -> Attempt:
            return self._launch.attempt

        if not self._has_broker:
            return routes

        @routes.post(NEXT_SECRET_PATH, include_in_schema=False)
        async def prepare() -> SecretHash:
            async with changing:
                return SecretHash(sha256=await asyncio.to_thread(secret.prepare))

        @routes.post(SWITCH_SECRET_PATH, include_in_schema=False)
        async def switch(to: SecretHash) -> SecretHash:
            async with changing:
                await asyncio.to_thread(secret.switch, to.sha256)
                if await asyncio.to_thread(secret.current) != self._launch.settings.parent_token:
                    await self._restart("The link has a new secret")
            return to

        return routes

    async def _limit_trial(self) -> None:
        if trial := self._launch.trial:
            await asyncio.sleep(trial.within_s + _VERDICT_WITHIN_S)
            if self._launch.trial:
                await asyncio.to_thread(self._launch.fail, "The manager never ended the trial.")
                self._changed.set()

    async def _restart(self, reason: str) -> None:
        await asyncio.to_thread(self._launch.check_restart)
        log.info("Restarting", extra={"reason": reason})
        self.wanted = True
        self.stop_server()

    async def _cannot_restart(self, error: NarrowsError) -> None:
        trial = (await asyncio.to_thread(self._launch.given)).trial
        if trial and trial.id != self._launch.attempt.trial:
            await asyncio.to_thread(self._launch.fail, error.detail, trial.id)
        else:
            self._health.report("settings", error.detail)
            asyncio.get_running_loop().call_later(_RETRY_S, self._changed.set)


def start_again() -> NoReturn:
    """Keeps the process's id, so a supervisor or a container sees no exit."""
    logging.shutdown()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
