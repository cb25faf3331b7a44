"""The embedded runner: feeds a pipeline's process, and commits what comes back."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from typing import NamedTuple

from narrows.model.errors import NarrowsError
from narrows.model.pipelines import Pipeline
from narrows.model.shedding import task_id
from narrows.runtime.tasks import until_one_ends
from narrows_analytics.agencies import Agency, Doer
from narrows_analytics.elastic.backlog import Backlog
from narrows_analytics.journal import Journal, Place
from narrows_analytics.messages import Commit, Design, Epoch, Errand, Layout, Page, Returned, Start
from narrows_analytics.plans import Plans
from narrows_analytics.process import Process
from narrows_analytics.run import Run
from narrows_analytics.sources import POLL_S, Sources
from narrows_analytics.tempo import Tempo

# A pipeline that has caught up lets rows gather, since each epoch costs a few milliseconds.
_GATHER_S = 0.05
_MAX_BACKLOG_BYTES = 16 * 2**20
_HOLDING = ("stream", "reader")


class _Sent(NamedTuple):
    """Of an epoch. Times are monotonic."""

    places: Mapping[str, Place]
    size: int
    read_at: float
    arrived_at: float | None
    """None for rows that were stored before the pipeline began."""
    is_complete: bool
    """Whether it has all that the sources had."""


class EmbeddedRun(Run):
    def __init__(
        self,
        pipeline: Pipeline,
        journal: Journal,
        sources: Sources,
        stopping: asyncio.Event,
        plans: Plans,
        spawn: Callable[[], Process],
        agencies: Sequence[Agency],
    ) -> None:
        super().__init__(pipeline, journal, sources, stopping, plans)
        self._spawn, self._agencies, self._in_flight = spawn, agencies, deque[_Sent]()

    async def _attempt(self) -> None:
        await self.pin()
        design = await self._sources.design()
        for agency in self._agencies:
            design = await agency.described(design)
        self.design, doers = design, dict[str, Doer]()
        async with AsyncExitStack() as held:
            for agency in self._agencies:
                doers |= await held.enter_async_context(agency.hired(design))
            held.callback((process := self._spawn()).end)
            book, chunks = await self.journal.load(but=process.preloaded)
            self.layout = layout = await process.compile(Start(design, book.state, chunks))
            del chunks
            self.restarted.update(layout.restarted)
            self._in_flight.clear()
            self.figures.resume()
            delay_s = self.pipeline.delay_s if self.pipeline.sheds else math.inf
            tempo = Tempo(layout.depth, delay_s, time.monotonic())
            backlog, commits = Backlog(design, doers, book.places), asyncio.Queue[Commit](1)
            await until_one_ends(
                self._feed(process, design, layout, book.places, tempo, backlog),
                _listen(process, doers, commits),
                self._collect(commits, tempo, backlog),
                backlog.keep_looking(self._sources),
            )

    async def _feed(
        self,
        process: Process,
        design: Design,
        layout: Layout,
        places: Mapping[str, Place],
        tempo: Tempo,
        backlog: Backlog,
    ) -> None:
        behind, last, changed = set[str](), time.monotonic(), self.journal.changed
        while True:
            await changed.until(lambda: self._has_room(tempo), None)
            if not behind and (early_s := tempo.next_at(self._sizes) - time.monotonic()) > 0:
                await changed.until(lambda: not self._in_flight, early_s)
            began, resting = time.monotonic(), self._ahead_of(behind)
            found, tables = await self._sources.read(design, places, layout.reads, resting)
            behind = {name for name, one in found.items() if one.more} | resting
            waited_s, last = min(time.monotonic() - last, 2 * POLL_S), time.monotonic()
            pages = dict.fromkeys(resting, Page())
            pages |= {name: one.page(waited_s) for name, one in found.items()}
            is_past = any(place.is_in_the_past for place in places.values())
            places = {**places, **{name: one.place for name, one in found.items()}}
            await self.note_rewinds(found)

            lull_s = min((one.waited_s for one in found.values()), default=0)
            waited_until = began + lull_s if lull_s else None
            tempo.note_page(waited_until, last, more=bool(behind) and not is_past)
            is_shed = self.pipeline.sheds and not is_past
            pace = tempo.pace(None if backlog.is_scaling else self.drops) if is_shed else None
            size = sum(len(content) for one in found.values() for content in one.contents)
            arrived_at = None if is_past else tempo.arrived_at
            self._in_flight.append(_Sent(places, size, last, arrived_at, not behind))
            await backlog.note_read(now_s := time.time(), found)
            await process.send(Epoch(now_s, pages, tables, pace))
            if size and not behind:
                await asyncio.sleep(_GATHER_S)

    async def _collect(
        self, commits: asyncio.Queue[Commit], tempo: Tempo, backlog: Backlog
    ) -> None:
        journal = self.journal
        while True:
            commit = await commits.get()
            sent, book = self._in_flight[0], journal.book
            places = dict(sent.places)
            is_same = (commit.state.chunks, commit.state.digest) == (
                book.state.chunks,
                book.state.digest,
            )
            if commit.entries or places != book.places or not is_same:
                await journal.commit(commit.entries, places, commit.state, commit.chunks)
            self._in_flight.popleft()
            backlog.note_commit()
            now, complete_at = time.monotonic(), sent.read_at if sent.is_complete else None
            self.error, self.caught_up_at = None, complete_at or self.caught_up_at
            tempo.note_commit(sent.size, now - sent.read_at, commit.figures)
            delay_s = None if sent.arrived_at is None else now - sent.arrived_at
            self.figures.add(commit.figures, delay_s, complete_at)
            journal.changed.notify()

    def _has_room(self, tempo: Tempo) -> bool:
        """Rows wait in their stream while one that they go to, or an ad hoc reader, is behind."""
        journal = self.journal
        held = (
            (o, sink) for o, sinks in journal.cursors.items() for sink in sinks if sink in _HOLDING
        )
        is_clear = all(journal.backlog(*one) <= _MAX_BACKLOG_BYTES for one in held)
        return is_clear and tempo.has_room(self._sizes)

    @property
    def _sizes(self) -> list[int]:
        return [one.size for one in self._in_flight]

    def _ahead_of(self, behind: set[str]) -> set[str]:
        """Of the sources with a backlog, those that would fill the state if they ran on."""
        tasks = self.figures.tasks
        marks = {n: one.watermark for n in behind if (one := tasks.get(task_id(n, 0)))}
        known = {name: mark for name, mark in marks.items() if mark is not None}
        most = min(known.values(), default=0) + self.pipeline.history * 10**6
        return {name for name, mark in known.items() if mark > most}


async def _listen(
    process: Process, doers: Mapping[str, Doer], commits: asyncio.Queue[Commit]
) -> None:
    async def run(errand: Errand) -> None:
        try:
            outcome: bytes | NarrowsError = await doers[errand.box](errand.content)
        except NarrowsError as error:
            outcome = type(error)(error.detail)
        await process.send(Returned(errand.number, outcome))

    try:
        async with asyncio.TaskGroup() as errands:
            while True:
                if isinstance(message := await process.receive(), Errand):
                    errands.create_task(run(message))
                else:
                    await commits.put(message)
    except* NarrowsError as group:
        raise group.exceptions[0] from None
