"""The embedded runner: feeds a pipeline's process, and commits what comes back."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import AsyncExitStack, contextmanager, suppress
from typing import NamedTuple

from narrows.model.errors import NarrowsError
from narrows.model.pipelines import Pipeline
from narrows.model.shedding import task_id
from narrows.runtime.tasks import until_one_ends
from narrows_analytics.agencies import Agency, Doer
from narrows_analytics.elastic.backlog import Backlog
from narrows_analytics.journal import Journal, Place
from narrows_analytics.messages import (
    Commit,
    Design,
    Epoch,
    Errand,
    Layout,
    Page,
    Prepare,
    Prepared,
    Returned,
    Start,
)
from narrows_analytics.plans import Plans
from narrows_analytics.process import COMPILE_WITHIN_S, Process
from narrows_analytics.run import Run
from narrows_analytics.sources import POLL_S, Outdated, Sources
from narrows_analytics.spares import Spares
from narrows_analytics.tempo import Tempo

# A pipeline that has caught up lets rows gather, since each epoch costs a few milliseconds.
_GATHER_S = 0.05
_MAX_BACKLOG_BYTES = 16 * 2**20
_DRAIN_S, _LONGEST_DRAIN_S = 2, 10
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
        spares: Spares,
        agencies: Sequence[Agency],
    ) -> None:
        super().__init__(pipeline, journal, sources, stopping, plans)
        self._spares, self._agencies, self._in_flight = spares, agencies, deque[_Sent]()
        self._live: tuple[Process, Tempo] | None = None
        self._is_leaving, self._is_ready = False, asyncio.Event()
        """The second is clear while the process prepares the next version."""

    async def prepare(self, following: Sources) -> None:
        with suppress(NarrowsError, TimeoutError):
            design = await self._described(following)
            if self._live:
                self._is_ready.clear()
                await self._live[0].send(Prepare(design))
                async with asyncio.timeout(COMPILE_WITHIN_S):
                    await until_one_ends(self._until_ready(), self._until_stuck())

    async def wind_down(self) -> None:
        self._is_leaving = True
        await self._drain()

    async def _attempt(self) -> None:
        await self.pin()
        self.design = design = await self._described(self._sources)
        async with AsyncExitStack() as held:
            doers = dict[str, Doer]()
            for agency in self._agencies:
                doers |= await held.enter_async_context(agency.hired(design))
            process, layout = await self._started(design)
            self.layout, places = layout, self.journal.book.places
            delay_s = self.pipeline.delay_s if self.pipeline.sheds else math.inf
            held.enter_context(
                self._using(process, tempo := Tempo(layout.depth, delay_s, time.monotonic()))
            )
            self.restarted.update(layout.restarted)
            self.figures.resume()
            backlog, commits = Backlog(design, doers, places), asyncio.Queue[Commit](1)
            await until_one_ends(
                self._feed(process, design, layout, places, tempo, backlog),
                _listen(process, doers, commits, self._is_ready),
                self._collect(commits, tempo, backlog),
                backlog.keep_looking(self._sources),
            )

    async def _described(self, sources: Sources) -> Design:
        design = await sources.design()
        for agency in self._agencies:
            design = await agency.described(design)
        return design

    async def _started(self, design: Design) -> tuple[Process, Layout]:
        """In the process of the version before, unless that is gone or cannot have this one."""

        async def start(process: Process, held: Set[str]) -> tuple[Process, Layout]:
            try:
                book, chunks = await self.journal.load(but=held)
                return process, await process.compile(Start(design, book.state, chunks))
            except BaseException:
                process.end()
                raise

        if parked := self._spares.take_back(self.journal):
            with suppress(NarrowsError):
                return await start(*parked)
        return await start(self._spares.take(), frozenset())

    @contextmanager
    def _using(self, process: Process, tempo: Tempo) -> Iterator[None]:
        self._live, is_outdated = (process, tempo), False
        self._is_ready.set()
        try:
            yield
        except Outdated:
            is_outdated = True
            raise
        finally:
            is_idle = self._is_ready.is_set() and not self._in_flight
            if is_idle and (is_outdated or self._is_leaving):
                self._spares.park(self.journal, process)
            else:
                process.end()
            self._live = None
            self._in_flight.clear()
            self._is_ready.set()

    async def _until_ready(self) -> None:
        await self._is_ready.wait()

    async def _until_stuck(self) -> None:
        """An operator can hold the interpreter's lock, and then nothing is ever prepared."""
        while True:
            oldest = self._in_flight[0] if self._in_flight else None
            await asyncio.sleep(_LONGEST_DRAIN_S)
            if self._in_flight and self._in_flight[0] is oldest:
                return

    async def _drain(self) -> None:
        """An operator may be stuck, and its replacement must not wait for it."""
        if self._live and self._is_ready.is_set():
            wait_s = min(_DRAIN_S + 2 * self._live[1].transit_s, _LONGEST_DRAIN_S)
            await self.journal.changed.until(lambda: not self._in_flight, wait_s)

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
            try:
                found, tables = await self._sources.read(design, places, layout.reads, resting)
            except Outdated:
                await self._drain()
                raise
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
            await backlog.note_read(now_s := time.time(), found)
            if self._is_leaving:
                await asyncio.Event().wait()
            self._in_flight.append(_Sent(places, size, last, arrived_at, not behind))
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
    process: Process,
    doers: Mapping[str, Doer],
    commits: asyncio.Queue[Commit],
    is_ready: asyncio.Event,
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
                elif isinstance(message, Prepared):
                    is_ready.set()
                else:
                    await commits.put(message)
    except* NarrowsError as group:
        raise group.exceptions[0] from None
