"""Which stream is judged next. A commit costs one look-up, however many triggers there are."""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice

from narrows.model.errors import Unavailable
from narrows.model.names import fold
from narrows.runtime.health import Health
from narrows_datastore.triggers.evaluator import Evaluator
from narrows_datastore.triggers.judging import Judging
from narrows_datastore.triggers.metrics import Metrics
from narrows_datastore.triggers.roster import Roster

_RETRY_S = 1
_IDLE_S = 60
_LEAST_WAIT_S = 0.05
_MOST_WAIT_S = 3600


class Agenda:
    def __init__(
        self,
        roster: Roster,
        judging: Judging,
        evaluator: Evaluator,
        metrics: Metrics,
        health: Health,
    ) -> None:
        self._roster = roster
        self._judging = judging
        self._evaluator = evaluator
        self._metrics = metrics
        self._health = health
        self._written: dict[str, float | None] = {}
        """Streams in turn, each with the time of its first commit that waits, if any does."""
        self._chores: dict[str, None] = {}
        """Streams whose triggers are to be loaded, or whose time has come."""
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._woken = asyncio.Event()
        evaluator.on_end = self._reload

    def committed(self, streams: Iterable[str]) -> None:
        for key in map(fold, streams) if self._roster.watching else ():
            if key in self._roster.watching:
                self._written[key] = self._written.get(key) or time.monotonic()
                self._woken.set()

    def look_at(self, key: str) -> None:
        self._chores[key] = None
        self._woken.set()

    async def run(self) -> None:
        try:
            while True:
                await self._wait()
                # One chore for each round of writes, so that neither starves the other.
                for key in [*self._written, *islice(self._chores, 1)]:
                    await self._advance(key)
        finally:
            for timer in self._timers.values():
                timer.cancel()

    async def _wait(self) -> None:
        await asyncio.sleep(0)
        while not (self._written or self._chores):
            self._woken.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(_IDLE_S):
                    await self._woken.wait()
                    continue
            if not self._roster.watching:
                async with self._evaluator.turn:
                    self._evaluator.stop()

    async def _advance(self, key: str) -> None:
        since = self._written.pop(key, None)
        self._chores.pop(key, None)
        try:
            await self._judging.advance(key)
        except Unavailable as error:
            self._health.report("triggers", error.detail)
            await asyncio.sleep(_RETRY_S)
        else:
            if "triggers" in self._health.degraded:
                self._health.report("triggers", None)
            if since is not None:
                self._metrics.lag.observe(time.monotonic() - since)
        if timer := self._timers.pop(key, None):
            timer.cancel()
        if (wait_s := self._judging.wait_s(key)) == 0:
            self._written.setdefault(key, None)
        elif wait_s is not None:
            wait_s = min(max(wait_s, _LEAST_WAIT_S), _MOST_WAIT_S)
            self._timers[key] = asyncio.get_running_loop().call_later(wait_s, self.look_at, key)

    def _reload(self) -> None:
        for entry in self._roster.entries.values():
            entry.unload()
        for key in self._roster.watching:
            self.look_at(key)
