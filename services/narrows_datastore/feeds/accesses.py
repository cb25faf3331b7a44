"""Publishes the journal of access records."""

import asyncio
from contextlib import suppress

from narrows.backends.bus import Bus, Record
from narrows.model.errors import NarrowsError, Unavailable
from narrows_datastore.feeds.cursors import Cursors
from narrows_datastore.feeds.journal import MAX_RECORDS, Journal

_RETRY_S = 1


class AccessFeed:
    """Without `cursors`, as for a bus that ends with the process, it starts from now."""

    def __init__(self, journal: Journal, bus: Bus, cursors: Cursors | None) -> None:
        self._journal = journal
        self._bus = bus
        self._cursors = cursors
        self._published = int(cursors.get("accesses") or 0) if cursors else journal.last

    def backlog(self) -> int:
        return min(self._journal.last - self._published, MAX_RECORDS)

    async def run(self) -> None:
        while True:
            await self._journal.grown.until(lambda: self.backlog() > 0, None)
            page = await self._journal.read(self._published)
            record = Record(page.journal, page.model_dump_json().encode())
            try:
                await self._bus.publish("accesses", [record])
            except NarrowsError:
                await asyncio.sleep(_RETRY_S)
                continue
            self._published = page.last
            if self._cursors:
                with suppress(Unavailable):
                    await asyncio.to_thread(self._cursors.save, {"accesses": str(page.last)})
