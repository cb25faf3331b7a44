"""Takes each stream's new rows to the worker, and stores what comes of them.

The store is the queue: a trigger holds only a position in its stream's change feed.
"""

import asyncio
import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import pyarrow as pa

from narrows.model.coverage import Position
from narrows.model.errors import NarrowsError, Unavailable
from narrows.model.names import fold
from narrows_datastore.storage.store import Store
from narrows_datastore.storage.stream import Stream
from narrows_datastore.triggers.book import Book, confirm, record, send
from narrows_datastore.triggers.evaluator import Evaluator
from narrows_datastore.triggers.jobs import Judge, Load, Loss, Verdict
from narrows_datastore.triggers.metrics import Metrics
from narrows_datastore.triggers.paging import Pager
from narrows_datastore.triggers.queues import Queues
from narrows_datastore.triggers.roster import Entry, Roster

SAVE_EVERY_S = 30
REST_S = 300


class Judging:
    def __init__(
        self, store: Store, roster: Roster, evaluator: Evaluator, book: Book, metrics: Metrics
    ) -> None:
        self._store = store
        self._pager = Pager(store.files)
        self._roster = roster
        self._evaluator = evaluator
        self._book = book
        self._metrics = metrics

    async def advance(self, key: str) -> None:
        """Each trigger of the stream takes a page of rows, if any wait. Raises Unavailable."""
        async with self._evaluator.turn:
            with self._store.files.pinned():
                stream, now = self._store.streams.get(key), time.monotonic()
                groups = defaultdict[object, list[Entry]](list)
                for entry in self._roster.watching.get(key, {}).values():
                    if entry.rests_until <= now and (stream or entry.spec.silent):
                        groups[entry if entry.is_suspect else entry.position].append(entry)
                # The suspects go last. Positions hold only while the worker does.
                for group in sorted(groups.values(), key=lambda some: some[0].is_suspect):
                    await self._evaluator.start()
                    if len({entry.position for entry in group}) == 1:
                        await self._judge(key, stream, group)

    async def save(self, entry: Entry) -> None:
        """Store its state as it is. The caller holds the evaluator's turn."""
        if entry.is_loaded and entry.position != entry.saved:
            key = fold(entry.spec.stream)
            await self._evaluator.start()
            if entry.is_loaded:
                await self._run(
                    await self._job(key, [entry], None, save=[entry.key]), [entry], None
                )

    def wait_s(self, key: str) -> float | None:
        """Until the stream's triggers next have something to do."""
        stream, now, now_us = self._store.streams.get(key), time.monotonic(), time.time() * 1e6
        newest, waits = position_of(stream), []
        for entry in self._roster.watching.get(key, {}).values():
            if entry.rests_until > now:
                waits.append(entry.rests_until - now)
            elif not entry.is_loaded or entry.position != newest:
                waits += [0] if stream or entry.spec.silent else []
            else:
                waits.append((entry.last.due_us - now_us) / 1e6)
                waits += [entry.saved_at + SAVE_EVERY_S - now] if newest != entry.saved else []
        return max(0, min(waits)) if waits else None

    async def _judge(self, key: str, stream: Stream | None, group: Sequence[Entry]) -> None:
        rows, reached, after = None, position_of(stream), group[0].position
        if stream and after != reached and (after is None or stream.has_passed(after)):
            try:
                rows, reached = await asyncio.to_thread(self._pager.after, stream, after)
            except (NarrowsError, OSError, pa.ArrowException) as error:
                await self._skip(group, reached, 0, f"Its rows cannot be read. {error}")
                return
        now = time.monotonic()
        due = [e.key for e in group if e.saved != reached and e.saved_at + SAVE_EVERY_S <= now]
        # A large state takes a while to store, so rows wait for one of them at most.
        heavy = [e.key for e in group if e.key in due and (e.spec.window or e.spec.silent)]
        save = [key for key in due if key not in heavy[1:]]
        job = await self._job(key, group, rows, save=save, reached=reached)
        await self._run(job, group, reached)

    async def _job(
        self,
        key: str,
        group: Sequence[Entry],
        rows: pa.Table | None,
        *,
        save: Sequence[str],
        reached: Position | None = None,
    ) -> Judge:
        new, store = [entry for entry in group if not entry.is_loaded], self._store
        loads = await self._book.database.read(partial(_loads, new)) if new else {}
        return Judge(
            site=store.settings.site,
            stream=key,
            schema=store.schema(key),
            rows=rows,
            now_us=time.time_ns() // 1000,
            caught_up=reached == position_of(store.streams.get(key)),
            triggers=[entry.key for entry in group],
            loads=loads,
            save=save,
            max_series=store.settings.max_trigger_series,
        )

    async def _run(self, job: Judge, group: Sequence[Entry], reached: Position | None) -> None:
        reached = reached or group[0].position
        try:
            verdicts: Mapping[str, Verdict] = await self._evaluator.do(job)
        except NarrowsError as error:
            if group[0].is_suspect:
                await self._skip(group, reached, len(job.rows or ()), error.detail)
            for entry in group:
                entry.is_suspect = True
            return
        if saved := [(e, verdicts[e.key]) for e in group if verdicts[e.key].state is not None]:
            try:
                await self._book.change(partial(_file, saved, reached))
            except Unavailable:
                for entry in group:
                    entry.unload()
                raise
        for entry in group:
            entry.last = verdict = verdicts[entry.key]
            entry.position, entry.is_loaded = reached, True
            entry.is_suspect, entry.fault = False, None
            entry.late_rows += verdict.late_rows
            if verdict.state is not None:
                entry.saved, entry.saved_at = reached, time.monotonic()
            if verdict.fired or verdict.late_rows:
                self._metrics.firings.labels("here").inc(len(verdict.fired))
                self._metrics.late_rows.inc(verdict.late_rows)
            verdict.fired, verdict.confirmed, verdict.losses, verdict.state = [], [], [], None

    async def _skip(
        self, group: Sequence[Entry], reached: Position | None, rows: int, reason: str
    ) -> None:
        """Give up a page. The rows after it are judged once the triggers have rested."""

        def skip(queues: Queues) -> None:
            for entry in group:
                sql = "UPDATE triggers SET position = ? WHERE trigger = ?"
                queues.db.execute(sql, (reached and str(reached), entry.key))
                queues.lose(entry.name, entry.spec.stream, Loss("when", reason, rows))

        await self._book.change(skip)
        for entry in group:
            entry.saved, entry.rests_until = reached, time.monotonic() + REST_S
            entry.fault = f"It has skipped some rows, and rests for {REST_S} s. {reason}"
            entry.unload()


def position_of(stream: Stream | None) -> Position | None:
    return stream.position if stream else None


def _loads(entries: Iterable[Entry], db: sqlite3.Connection) -> dict[str, Load]:
    sql = "SELECT max(state) FROM triggers WHERE trigger = ?"
    return {e.key: Load(e.name, e.spec, db.execute(sql, [e.key]).fetchone()[0]) for e in entries}


def _file(saved: Iterable[tuple[Entry, Verdict]], reached: Position | None, queues: Queues) -> None:
    for entry, verdict in saved:
        sql = "UPDATE triggers SET position = ?, state = ? WHERE trigger = ?"
        queues.db.execute(sql, (reached and str(reached), verdict.state, entry.key))
        for fired in verdict.fired:
            record(queues, fired)
            send(queues, entry.key, entry.spec, fired)
        for fired in verdict.confirmed:
            confirm(queues, entry.key, fired)
        for loss in verdict.losses:
            queues.lose(entry.name, entry.spec.stream, loss)
