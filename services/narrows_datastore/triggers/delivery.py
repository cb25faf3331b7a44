"""Empties each queue in order, with a task of its own, so a dead receiver delays no other."""

import asyncio
from collections.abc import Iterator
from functools import partial

from narrows.model.errors import NarrowsError
from narrows.model.firings import MAX_FIRINGS
from narrows.runtime.outside import Refused, pauses
from narrows_datastore.triggers.book import Book
from narrows_datastore.triggers.metrics import Metrics
from narrows_datastore.triggers.queues import Lane, oldest
from narrows_datastore.triggers.roster import Roster
from narrows_datastore.triggers.sinks import Gone, Sinks

_ALL = 2**63 - 1
_AT_ONCE = min(MAX_FIRINGS, 200)


class Delivery:
    def __init__(self, book: Book, sinks: Sinks, roster: Roster, metrics: Metrics) -> None:
        self.errors: dict[Lane, str] = {}
        """Of each queue whose last attempt failed."""
        self._book = book
        self._sinks = sinks
        self._roster = roster
        self._metrics = metrics
        self._busy: set[Lane] = set()

    async def run(self, installed: asyncio.Event) -> None:
        """Once the triggers are `installed`, since before that no webhook is known."""
        await installed.wait()
        try:
            async with asyncio.TaskGroup() as group:
                while await self._book.changed.until(self._waiting, None):
                    for lane in self._waiting():
                        self._busy.add(lane)
                        group.create_task(self._empty(lane))
        finally:
            await self._sinks.outside.aclose()

    def _waiting(self) -> set[Lane]:
        return self._book.lengths.keys() - self._busy

    async def _empty(self, lane: Lane) -> None:
        most = 1 if lane.sink == "webhook" else _AT_ONCE
        count, waits = most, pauses()
        while lane in self._book.lengths:
            try:
                settled = await self._attempt(lane, count)
            except NarrowsError as error:
                self._metrics.deliveries.labels(lane.sink, "failed").inc()
                self.errors[lane] = error.detail
                await self._pause(lane, waits)
            else:
                # Halving finds the one message that a receiver will not take.
                count, waits = min(2 * count, most) if settled else count // 2, pauses()
                self.errors.pop(lane, None)
        self.errors.pop(lane, None)
        self._busy.remove(lane)

    async def _attempt(self, lane: Lane, count: int) -> bool:
        """Whether the oldest messages have left the queue."""
        messages = await self._book.database.read(partial(oldest, lane=lane, count=count))
        if not messages:
            return True
        upto, counted = messages[-1].number, partial(self._metrics.deliveries.labels, lane.sink)
        try:
            await self._sinks.deliver(lane, messages)
        except Refused as refusal:
            if len(messages) > 1:
                return False
            upto, reason = _ALL if isinstance(refusal, Gone) else upto, refusal.detail
            await self._book.change(lambda queues: queues.give_up(lane, upto, reason))
            counted("refused").inc()
        else:
            # A stream's receipt covers only its last write, so a power cut must undo no more.
            sync = lane.sink == "stream"
            await self._book.change(lambda queues: queues.remove(lane, upto), sync=sync)
            counted("done").inc()
        return True

    async def _pause(self, lane: Lane, waits: Iterator[float]) -> None:
        """A webhook whose trigger is replaced is tried at once."""
        entries = self._roster.entries
        entry = entries.get(lane.target)
        await self._book.changed.until(lambda: entries.get(lane.target) is not entry, next(waits))
