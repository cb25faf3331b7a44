"""Views and ad hoc queries: pipelines that run only while someone is attached."""

import asyncio
import secrets
import shutil
from collections import Counter
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager

from narrows.model.errors import Unavailable
from narrows.model.pipelines import Pipeline
from narrows_analytics.journal import Journal
from narrows_analytics.running import Means, Running


class Passing:
    """Making one blocks."""

    def __init__(self, means: Means) -> None:
        self.running: dict[Hashable, Running] = {}
        self._means, self._folder = means, means.context.folder / "passing"
        self._attached, self._changing = Counter[Hashable](), asyncio.Lock()
        self._ending: set[asyncio.Task[None]] = set()
        shutil.rmtree(self._folder, ignore_errors=True)

    @asynccontextmanager
    async def attached(
        self, key: Hashable, name: str, pipeline: Pipeline
    ) -> AsyncIterator[Running]:
        """All who give the same key share one run."""
        self._attached[key] += 1
        try:
            async with self._changing:
                one = self.running.get(key) or await self._begin(key, name, pipeline)
            yield one
        finally:
            self._attached -= Counter([key])
            if not self._attached[key] and (last := self.running.pop(key, None)):
                # The caller may have been cancelled, and could then await nothing.
                self._ending.add(task := asyncio.create_task(_end(last)))
                task.add_done_callback(self._ending.discard)

    async def close(self) -> None:
        left, self.running = self.running.values(), {}
        await asyncio.gather(*self._ending, *map(_end, left))

    async def _begin(self, key: Hashable, name: str, pipeline: Pipeline) -> Running:
        if len(self.running) >= (most := self._means.context.settings.max_pipelines):
            raise Unavailable(
                f"This site runs its limit of {most} views and ad hoc queries. Try again later, "
                "or raise max_pipelines."
            )
        journal = await asyncio.to_thread(self._new_journal)
        one = self.running[key] = Running(self._means, name, pipeline, journal, passing=True)
        try:
            await one.run.pin()
        finally:
            one.start()
        return one

    def _new_journal(self) -> Journal:
        self._folder.mkdir(exist_ok=True)
        return Journal(self._folder / f"{secrets.token_hex(8)}.sqlite", durable=False)


async def _end(one: Running) -> None:
    await one.stop()
    await one.journal.close(delete=True)
