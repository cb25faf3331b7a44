"""Keeps one pipeline running, on whichever runner."""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from narrows.model.errors import NarrowsError
from narrows.model.pipelines import Pipeline
from narrows.model.shedding import Drops
from narrows.runtime.outside import pauses
from narrows_analytics.entries import letter
from narrows_analytics.figures import Figures
from narrows_analytics.journal import Journal, Place
from narrows_analytics.messages import Design, Layout
from narrows_analytics.plans import Plans
from narrows_analytics.sources import Outdated, Read, Sources

log = logging.getLogger(__name__)

_REWOUND = "The stream was restored or replaced. Reading goes on with the rows written since."


class Run(ABC):
    def __init__(
        self,
        pipeline: Pipeline,
        journal: Journal,
        sources: Sources,
        stopping: asyncio.Event,
        plans: Plans,
    ) -> None:
        self.name, self.pipeline, self.journal = sources.name, pipeline, journal
        self.error: NarrowsError | None = None
        self.design: Design | None = None
        self.layout: Layout | None = None
        self.restarted: set[str] = set()
        self.figures = Figures()
        self.caught_up_at = time.monotonic()
        """When it had last committed all that its sources then had."""
        self._sources, self._stopping, self._plans = sources, stopping, plans

    @property
    def lag_s(self) -> float:
        return time.monotonic() - self.caught_up_at

    @property
    def drops(self) -> Drops | None:
        """What the manager has planned, while that holds."""
        return self._plans.drops(self.name, self.figures.run) if self.pipeline.sheds else None

    def status(self) -> dict[str, Any]:
        """What this kind of run adds to its pipeline's status, or changes in it."""
        return {}

    async def pin(self, begun: Mapping[str, Place] = {}) -> None:
        """Fix where each new source starts, unless that has `begun` before."""
        known = await self.journal.places()
        if (places := await self._sources.pinned({**known, **begun})) != known:
            await self.journal.commit(places=places)

    async def prepare(self, following: Sources) -> None:  # noqa: B027
        """Have the next version set up while this one goes on, if the runner can."""

    async def wind_down(self) -> None:  # noqa: B027
        """Finish what is under way, if the next version can take over from there."""

    async def note_rewinds(self, found: Mapping[str, Read]) -> None:
        for name in (name for name, one in found.items() if one.rewound):
            await self.journal.commit(letter(self.name, f"boxes.{name}", _REWOUND))

    async def keep_running(self) -> None:
        """After any failure, it goes on from its last checkpoint."""
        waits = pauses()
        while True:
            before = self.journal.book.places
            try:
                await self._attempt()
            except Outdated:
                continue
            except NarrowsError as error:
                is_news = not self.error or self.error.detail != error.detail
                if is_news and not self._stopping.is_set():
                    log.warning("The pipeline %r has stopped. %s", self.name, error)
                self.error = error
            self.journal.changed.notify()
            waits = waits if self.journal.book.places == before else pauses()
            await asyncio.sleep(next(waits))

    @abstractmethod
    async def _attempt(self) -> None:
        """Go on from the journal's checkpoint, and commit to it, until something fails."""
