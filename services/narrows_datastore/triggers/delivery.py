"""Empties each queue in order, with a task of its own, so a dead receiver delays no other."""

import asyncio
from collections.abc import Iterator
from functools import partial

from narrows.model.errors import NarrowsError
from narrows.model.firings import MAX_FIRINGS
from narrows.runtime.health import Health
from narrows.runtime.outside import Refused, pauses
from narrows_datastore.triggers.book import Book
from narrows_datastore.triggers.metrics import Metrics
from narrows_datastore.triggers.queues import Lane, Message, Queues, oldest
from narrows_datastore.triggers.roster import Roster
from narrows_datastore.triggers.sinks import Gone, Sinks

_ALL = 2**63 - 1
_AT_ONCE = min(MAX_FIRINGS, 200)
_CALLS_AT_ONCE = 20


class Delivery:
    def __init__(
        self, book: Book, sinks: Sinks, roster: Roster, metrics: Metrics, health: Health
    ) -> None:
        self.errors: dict[Lane, str] = {}
        """Of each queue whose last attempt failed."""
        self._book = book
        self._sinks = sinks
        self._roster = roster
        self._metrics = metrics
        self._health = health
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
        waits = pauses()
        while lane in self._book.lengths:
            settled: list[Message] = []
            try:
                await self._attempt(lane, settled)
                waits = pauses()
            except NarrowsError as error:
                self._metrics.deliveries.labels(lane.sink, "failed").inc()
                self._note(lane, error.detail)
                waits = pauses() if settled else waits
                await self._pause(lane, waits)
        self._note(lane, None)
        self._busy.remove(lane)

    def _note(self, lane: Lane, error: str | None) -> None:
        if error == self.errors.get(lane):
            return
        self.errors.pop(lane, None)
        self.errors |= {lane: error} if error else {}
        if lane.sink == "webhook":
            faults = (
                f"The firings of {one.target!r} wait for its webhook. {why}"
                for one, why in self.errors.items()
                if one.sink == "webhook"
            )
            self._health.report("webhooks", next(faults, None))

    async def _attempt(self, lane: Lane, settled: list[Message]) -> None:
        count, size = (_CALLS_AT_ONCE, 1) if lane.sink == "webhook" else (_AT_ONCE, _AT_ONCE)
        queued = await self._book.database.read(partial(oldest, lane=lane, count=count))
        settled += queued[: await self._sinks.taken(lane, queued)]
        try:
            for start in range(len(settled), len(queued), size):
                await self._deliver(lane, queued[start : start + size], settled)
        finally:
            await self._remove(lane, settled)

    async def _deliver(self, lane: Lane, messages: list[Message], settled: list[Message]) -> None:
        """Adds those that the receiver has taken to `settled`."""
        counted = partial(self._metrics.deliveries.labels, lane.sink)
        try:
            await self._sinks.deliver(lane, messages)
        except Refused as refusal:
            # Halving finds the messages that it will not take.
            if half := len(messages) // 2:
                for some in (messages[:half], messages[half:]):
                    await self._deliver(lane, some, settled)
                return
            await self._remove(lane, settled)
            upto = _ALL if isinstance(refusal, Gone) else messages[0].number
            await self._book.change(
                partial(Queues.give_up, lane=lane, upto=upto, reason=refusal.detail)
            )
            counted("refused").inc()
        else:
            settled += messages
            counted("done").inc()
        self._note(lane, None)

    async def _remove(self, lane: Lane, settled: list[Message]) -> None:
        """A power cut may undo this, but not for a stream, which remembers only its last write."""
        if settled:
            await self._book.change(
                partial(Queues.remove, lane=lane, upto=settled[-1].number),
                sync=lane.sink == "stream",
            )

    async def _pause(self, lane: Lane, waits: Iterator[float]) -> None:
        """A webhook whose trigger is replaced is tried at once."""
        entries = self._roster.entries
        entry = entries.get(lane.target)
        await self._book.changed.until(lambda: entries.get(lane.target) is not entry, next(waits))
