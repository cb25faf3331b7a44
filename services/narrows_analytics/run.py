"""Keeps one pipeline running: feeds its process, and commits what comes back."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Mapping

import pyarrow as pa

from narrows.model.errors import NarrowsError
from narrows.model.pipelines import Pipeline
from narrows.runtime.outside import pauses
from narrows.runtime.tasks import race
from narrows_analytics.entries import addressed
from narrows_analytics.journal import Journal, Place
from narrows_analytics.messages import Commit, Design, Epoch, Layout, Page, Start, TaskFigures
from narrows_analytics.process import Process
from narrows_analytics.sources import POLL_S, Outdated, Read, Sources

log = logging.getLogger(__name__)

EPOCHS_IN_FLIGHT = 4
# A pipeline that has caught up lets rows gather, since each epoch costs a few milliseconds.
_GATHER_S = 0.05
_MAX_BACKLOG_BYTES = 16 * 2**20
_HOLDING = ("stream", "reader")
_REWOUND = "The stream was restored or replaced. Reading goes on with the rows written since."


class Run:
    def __init__(
        self,
        pipeline: Pipeline,
        journal: Journal,
        sources: Sources,
        spawn: Callable[[], Process],
        stopping: asyncio.Event,
    ) -> None:
        self.name, self.pipeline, self.journal = sources.name, pipeline, journal
        self.error: NarrowsError | None = None
        self.design: Design | None = None
        self.layout: Layout | None = None
        self.restarted: set[str] = set()
        self.figures: dict[tuple[str, int], TaskFigures] = {}
        self.caught_up_at = time.time()
        """When it had last committed all that its sources then had."""
        self._sources, self._spawn, self._stopping = sources, spawn, stopping
        self._in_flight: deque[tuple[dict[str, Place], float | None]] = deque()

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
            halves = self._feed(process, design, layout, book.places), self._collect(process)
            for ended in await race(*map(asyncio.create_task, halves)):
                ended.result()
        finally:
            process.end()

    async def _feed(
        self, process: Process, design: Design, layout: Layout, places: Mapping[str, Place]
    ) -> None:
        behind, last = set[str](), time.monotonic()
        while True:
            await self.journal.changed.until(self._has_room, None)
            began, resting = time.time(), self._ahead_of(behind)
            found, tables = await self._sources.read(design, places, layout.reads, resting)
            behind = {name for name, one in found.items() if one.more} | resting
            waited_s, last = min(time.monotonic() - last, 2 * POLL_S), time.monotonic()
            pages = dict.fromkeys(resting, Page())
            pages |= {n: Page(one.contents, waited_s * (not one.more)) for n, one in found.items()}
            places = {**places, **{name: one.place for name, one in found.items()}}
            await self._note_rewinds(found, design)
            self._in_flight.append((places, None if behind else began))
            await process.send(Epoch(time.time(), pages, tables))
            if not behind and any(one.contents for one in found.values()):
                await asyncio.sleep(_GATHER_S)

    async def _collect(self, process: Process) -> None:
        journal = self.journal
        while True:
            commit: Commit = await process.receive()
            (places, complete_at), book = self._in_flight[0], journal.book
            is_same = (commit.state.chunks, commit.state.digest) == (
                book.state.chunks,
                book.state.digest,
            )
            if commit.entries or places != book.places or not is_same:
                await journal.commit(commit.entries, places, commit.state, commit.chunks)
            self._in_flight.popleft()
            self.error, self.caught_up_at = None, complete_at or self.caught_up_at
            for one in commit.figures:
                if before := self.figures.get((one.task, one.instance)):
                    for total in ("rows_in", "rows_out", "busy_s", "blocked_s"):
                        setattr(one, total, getattr(one, total) + getattr(before, total))
                self.figures[one.task, one.instance] = one
            journal.changed.notify()

    def _has_room(self) -> bool:
        """Rows wait in their stream while one that they go to, or an ad hoc reader, is behind."""
        journal = self.journal
        held = (
            (o, sink) for o, sinks in journal.cursors.items() for sink in sinks if sink in _HOLDING
        )
        is_clear = all(journal.backlog(*one) <= _MAX_BACKLOG_BYTES for one in held)
        return is_clear and len(self._in_flight) < EPOCHS_IN_FLIGHT

    def _ahead_of(self, behind: set[str]) -> set[str]:
        """Of the sources with a backlog, those that would fill the state if they ran on."""
        marks = {n: one.watermark for n in behind if (one := self.figures.get((n, 0)))}
        known = {name: mark for name, mark in marks.items() if mark is not None}
        most = min(known.values(), default=0) + self.pipeline.history * 10**6
        return {name for name, mark in known.items() if mark > most}

    async def _note_rewinds(self, found: Mapping[str, Read], design: Design) -> None:
        for name in (name for name, one in found.items() if one.rewound):
            letter = pa.table({"place": [f"boxes.{name}"], "reason": [_REWOUND], "rows": [0]})
            await self.journal.commit(addressed(letter, design))
