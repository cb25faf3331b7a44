"""Keeps one pipeline running: feeds its process, and commits what comes back."""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import Callable, Mapping
from typing import NamedTuple

import pyarrow as pa

from narrows.model.errors import NarrowsError
from narrows.model.pipelines import Pipeline
from narrows.model.shedding import Drops, task_id
from narrows.runtime.outside import pauses
from narrows.runtime.tasks import race
from narrows_analytics.entries import addressed
from narrows_analytics.figures import Figures
from narrows_analytics.journal import Journal, Place
from narrows_analytics.messages import Commit, Design, Epoch, Layout, Page, Start
from narrows_analytics.plans import Plans
from narrows_analytics.process import Process
from narrows_analytics.sources import POLL_S, Outdated, Read, Sources
from narrows_analytics.tempo import Tempo

log = logging.getLogger(__name__)

# A pipeline that has caught up lets rows gather, since each epoch costs a few milliseconds.
_GATHER_S = 0.05
_MAX_BACKLOG_BYTES = 16 * 2**20
_HOLDING = ("stream", "reader")
_REWOUND = "The stream was restored or replaced. Reading goes on with the rows written since."


class _Sent(NamedTuple):
    """Of an epoch. Times are monotonic."""

    places: Mapping[str, Place]
    size: int
    read_at: float
    arrived_at: float | None
    """None for rows that were stored before the pipeline began."""
    is_complete: bool
    """Whether it has all that the sources had."""


class Run:
    def __init__(
        self,
        pipeline: Pipeline,
        journal: Journal,
        sources: Sources,
        spawn: Callable[[], Process],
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
        self._sources, self._spawn, self._stopping = sources, spawn, stopping
        self._plans, self._in_flight = plans, deque[_Sent]()

    @property
    def lag_s(self) -> float:
        return time.monotonic() - self.caught_up_at

    @property
    def drops(self) -> Drops | None:
        """What the manager has planned, while that holds."""
        return self._plans.drops(self.name, self.figures.run) if self.pipeline.sheds else None

    async def pin(self) -> None:
        """Fix where each new source starts."""
        known = await self.journal.places()
        if (places := await self._sources.pinned(known)) != known:
            await self.journal.commit(places=places)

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

    async def _attempt(self) -> None:
        await self.pin()
        self.design = design = await self._sources.design()
        book, chunks = await self.journal.load()
        process = self._spawn()
        try:
            self.layout = layout = await process.compile(Start(design, book.state, chunks))
            del chunks
            self.restarted.update(layout.restarted)
            self._in_flight.clear()
            self.figures.resume()
            delay_s = self.pipeline.delay_s if self.pipeline.sheds else math.inf
            tempo = Tempo(layout.depth, delay_s, time.monotonic())
            feeding = self._feed(process, design, layout, book.places, tempo)
            halves = feeding, self._collect(process, tempo)
            for ended in await race(*map(asyncio.create_task, halves)):
                ended.result()
        finally:
            process.end()

    async def _feed(
        self,
        process: Process,
        design: Design,
        layout: Layout,
        places: Mapping[str, Place],
        tempo: Tempo,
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
            pages |= {n: Page(one.contents, waited_s * (not one.more)) for n, one in found.items()}
            is_past = any(place.is_in_the_past for place in places.values())
            places = {**places, **{name: one.place for name, one in found.items()}}
            await self._note_rewinds(found, design)

            lull_s = min((one.waited_s for one in found.values()), default=0)
            waited_until = began + lull_s if lull_s else None
            tempo.note_page(waited_until, last, more=bool(behind) and not is_past)
            is_shed = self.pipeline.sheds and not is_past
            pace = tempo.pace(self.drops) if is_shed else None
            size = sum(len(content) for one in found.values() for content in one.contents)
            arrived_at = None if is_past else tempo.arrived_at
            self._in_flight.append(_Sent(places, size, last, arrived_at, not behind))
            await process.send(Epoch(time.time(), pages, tables, pace))
            if size and not behind:
                await asyncio.sleep(_GATHER_S)

    async def _collect(self, process: Process, tempo: Tempo) -> None:
        journal = self.journal
        while True:
            commit: Commit = await process.receive()
            sent, book = self._in_flight[0], journal.book
            places = dict(sent.places)
            is_same = (commit.state.chunks, commit.state.digest) == (
                book.state.chunks,
                book.state.digest,
            )
            if commit.entries or places != book.places or not is_same:
                await journal.commit(commit.entries, places, commit.state, commit.chunks)
            self._in_flight.popleft()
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

    async def _note_rewinds(self, found: Mapping[str, Read], design: Design) -> None:
        for name in (name for name, one in found.items() if one.rewound):
            letter = pa.table({"place": [f"boxes.{name}"], "reason": [_REWOUND], "rows": [0]})
            await self.journal.commit(addressed(letter, design))
