"""Publishes changes of resources on the bus, behind the requests that made them."""

import asyncio
from collections import deque

from narrows.backends.bus import Bus, Record
from narrows.model.errors import NarrowsError
from narrows.model.resources import SECRET_KINDS, Change
from narrows.runtime.tasks import Signal

MAX_BACKLOG = 1000
MAX_BACKLOG_BYTES = 16 * 2**20
_RETRY_S = 1


class Announcer:
    """In a long outage the oldest are dropped, which costs consumers nothing: they also poll."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._unsent: deque[Record] = deque(maxlen=MAX_BACKLOG)
        self._added = Signal()

    @property
    def backlog(self) -> int:
        return len(self._unsent)

    def announce(self, change: Change) -> None:
        if change.kind not in SECRET_KINDS:
            self._unsent.append(Record(change.kind, change.model_dump_json().encode()))
            while sum(len(record.value) for record in self._unsent) > MAX_BACKLOG_BYTES:
                self._unsent.popleft()
            self._added.notify()

    async def run(self) -> None:
        while True:
            await self._added.until(lambda: self._unsent, None)
            record = self._unsent[0]
            try:
                await self._bus.publish("resources", [record])
            except NarrowsError:
                await asyncio.sleep(_RETRY_S)
                continue
            if self._unsent[0] is record:
                self._unsent.popleft()
