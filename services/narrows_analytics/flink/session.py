"""One spell of feeding a job: from its answer to an opening until anything fails."""

import asyncio
import secrets
import time
from collections import deque
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from narrows.algorithms.pipelines.progress import NEVER
from narrows.formats.ipc import unpack
from narrows.model.errors import Unavailable
from narrows.model.shedding import task_id
from narrows_analytics.engine.batch import conformed, integers, joined
from narrows_analytics.entries import letter
from narrows_analytics.flink import wire
from narrows_analytics.flink.job import Job
from narrows_analytics.flink.marks import Clocks, Mark
from narrows_analytics.flink.plan import Plan
from narrows_analytics.flink.results import Receipt, committed
from narrows_analytics.journal import Place
from narrows_analytics.messages import Design, TaskFigures
from narrows_analytics.run import Run
from narrows_analytics.sources import Read, Sources
from narrows_analytics.tempo import Tempo

if TYPE_CHECKING:
    from narrows.backends.bus.kafka_lanes import Lanes

MAX_PAGES, MAX_BYTES = 12, 16 * 2**20
"""Of what the job has yet to vouch for. The rest waits in the streams."""

_GATHER_S, _QUIET_S = 0.25, 1
_STATE_LOST = (
    "Its checkpoints in Flink or its topics are gone. Open windows lack their earlier rows."
)


class _Sent(NamedTuple):
    """Times are monotonic."""

    number: int
    size: int
    arrived_at: float | None
    complete_at: float | None


class Session:
    def __init__(
        self, run: Run, sources: Sources, design: Design, plan: Plan, job: Job, lanes: "Lanes"
    ) -> None:
        self._run, self._sources, self._design, self._plan = run, sources, design, plan
        self._job, self._lanes, self._id = job, lanes, secrets.randbits(62) + 1
        self._opened = asyncio.get_running_loop().create_future()
        self._in_flight = deque[_Sent]()
        self._tempo = Tempo(plan.layout.depth, run.pipeline.delay_s, time.monotonic())

    async def collect(self, max_bytes: int) -> None:
        journal = self._run.journal
        async for receipt in committed(self._lanes, self._job, journal, self._design, max_bytes):
            if receipt.session != self._id:
                if self._opened.done():
                    raise Unavailable("Its job has turned to another reader. It starts again.")
            elif self._opened.done():
                self._note(receipt)
            else:
                self._opened.set_result(receipt.mark)

    async def feed(self, digest: str) -> None:
        """The job answers the opening after all else, so the journal then has its places."""
        run, design, tempo = self._run, self._design, self._tempo
        await self._lanes.write(self._job.pages, [wire.opening(self._id, digest)])
        clocks = await self._clocks(await self._opened)
        places, tables, number = run.journal.book.places, dict(design.tables), 0
        run.figures.resume()
        while True:
            await run.journal.changed.until(self._has_room, None)
            began = time.monotonic()
            found, waited_until = await self._read(places, tables)
            now, more = time.monotonic(), any(one.more for one in found.values())
            waited_s = min(now - began, 2 * _QUIET_S)
            is_past = any(place.is_in_the_past for place in places.values())
            places, number = {name: one.place for name, one in found.items()}, number + 1
            tempo.note_page(waited_until, now, more=more and not is_past)
            header: dict[str, Any] = {"pace": None}
            if run.pipeline.sheds and not is_past:
                pace = tempo.pace(run.drops)
                header["pace"] = {"delay_s": pace.delay_s, "keep": pace.keep}
            header["arrived_ms"] = round((time.time() - now + tempo.arrived_at) * 1000)
            size, records = await asyncio.to_thread(
                self._page, number, found, tables, clocks, waited_s, header
            )
            sent = _Sent(number, size, None if is_past else tempo.arrived_at, None if more else now)
            self._in_flight.append(sent)
            await self._lanes.write(self._job.pages, records)
            tables = {}
            if size and not more:
                await asyncio.sleep(_GATHER_S)

    async def _clocks(self, mark: Mark | None) -> Clocks:
        journal = self._run.journal
        saved = mark.boxes if mark else journal.book.state.boxes
        held = {stage.place: stage.shape for stage in self._plan.stages if stage.shape}
        if not mark:
            lost = [place for place, box in saved.items() if held.get(place) == box.shape]
            saved = saved | {place: saved[place].model_copy(update={"shape": ""}) for place in lost}
            if lost:
                await journal.commit(letter(self._design.name, "runner", _STATE_LOST))
        clocks = Clocks(self._design, self._plan, saved)
        self._run.restarted.update(clocks.restarted)
        return clocks

    async def _read(
        self, places: Mapping[str, Place], tables: dict[str, pa.Table]
    ) -> tuple[dict[str, Read], float | None]:
        """Silence is told to the job once a second. Also returns when any wait for rows ended."""
        until = time.monotonic() + _QUIET_S
        while True:
            began = time.monotonic()
            found, changed = await self._sources.read(
                self._design, places, self._plan.layout.reads, ()
            )
            tables |= changed
            await self._run.note_rewinds(found)
            if time.monotonic() > until or any(
                o.contents or o.more or o.rewound for o in found.values()
            ):
                lull_s = min(one.waited_s for one in found.values())
                return found, began + lull_s if lull_s else None
            self._tempo.note_page(None, time.monotonic(), more=False)

    def _page(
        self,
        number: int,
        found: Mapping[str, Read],
        tables: Mapping[str, pa.Table],
        clocks: Clocks,
        waited_s: float,
        header: dict[str, Any],
    ) -> tuple[int, list[bytes]]:
        """The size of its rows, and its records. This blocks."""
        pages = {}
        for name, one in found.items():
            whole = self._design.feeds[name].schema
            schema = pa.schema(map(whole.field, self._plan.layout.reads[name]))
            parts = (conformed(unpack(part), schema) for part in one.contents)
            pages[name] = joined([schema.empty_table(), *parts])
        times = {name: integers(rows) for name, rows in pages.items()}
        quiet_s = {name: waited_s * (not one.more) for name, one in found.items()}
        header |= clocks.tick(times, quiet_s, time.time_ns() // 1000)
        places = {name: one.place for name, one in found.items()}
        header["mark"] = Mark(number=number, places=places, boxes=clocks.boxes).model_dump_json()
        filled = {name: rows for name, rows in pages.items() if len(rows)}
        header |= {"sources": list(filled), "tables": list(tables)}
        records = wire.records(self._id, header, [*filled.values(), *tables.values()])
        return sum(rows.nbytes for rows in filled.values()), records

    def _has_room(self) -> bool:
        is_full = (
            len(self._in_flight) >= MAX_PAGES or sum(o.size for o in self._in_flight) >= MAX_BYTES
        )
        journal = self._run.journal
        streams = (output for output, sinks in journal.cursors.items() if "stream" in sinks)
        return not is_full and all(journal.backlog(one, "stream") <= MAX_BYTES for one in streams)

    def _note(self, receipt: Receipt) -> None:
        run, done = self._run, list[_Sent]()
        while self._in_flight and receipt.mark and self._in_flight[0].number <= receipt.mark.number:
            done.append(self._in_flight.popleft())
        figures = self._figures(receipt)
        complete_at = next((one.complete_at for one in done[::-1] if one.complete_at), None)
        arrived_at = next((one.arrived_at for one in done if one.size), None)
        run.error, run.caught_up_at = None, complete_at or run.caught_up_at
        self._tempo.note_commit(0, max(figures, key=lambda one: one.busy_s).queued_s, [])
        is_whole = done and done[-1].complete_at
        delay_s = None if arrived_at is None else time.monotonic() - arrived_at
        run.figures.add(figures, delay_s, complete_at if is_whole else None)
        run.journal.changed.notify()

    def _figures(self, receipt: Receipt) -> list[TaskFigures]:
        told = {task_id(one["task"], one["instance"]): one for one in receipt.figures}
        places = {task["name"]: task["place"] for task in self._plan.tasks}
        figures = []
        for blank in self._plan.no_figures():
            one = told.get(task_id(blank.task, blank.instance), {"figures": {}, "sent": {}})
            known = blank.model_dump() | one["figures"] | {"sent": blank.sent | one["sent"]}
            if receipt.mark and (box := receipt.mark.boxes.get(places[blank.task])):
                known["watermark"] = (
                    None if (at := box.tasks[0].progress.watermark) <= NEVER // 2 else at
                )
            figures.append(TaskFigures.model_validate(known))
        return figures
