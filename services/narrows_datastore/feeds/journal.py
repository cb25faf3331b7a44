"""The latest access records, kept so that whoever missed some on the bus can catch up."""

import asyncio
import secrets
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal

from narrows.model.accesses import Access, Accesses
from narrows.model.errors import Unavailable
from narrows.model.replication import Strategy
from narrows.runtime.tasks import Signal
from narrows_datastore.feeds.cursors import Cursors
from narrows_datastore.messages import Read
from narrows_datastore.storage.catalog import Catalog

MAX_RECORDS = 100_000
PAGE_RECORDS = 500
_SAVE_EVERY_S = 1


class Journal:
    """It is saved behind the queries: a crash forgets their last second."""

    def __init__(self, catalog: Catalog, cursors: Cursors) -> None:
        self._catalog = catalog
        self._cursors = cursors
        self.name = cursors.get("journal") or secrets.token_hex(6)
        self.last: int = catalog.rows("SELECT coalesce(max(number), 0) FROM accesses")[0][0]
        self.grown = Signal()
        self._unsaved: deque[Access] = deque(maxlen=MAX_RECORDS)
        self._added = Signal()

    def add(self, site: str, stream: str, kind: Literal["result", "copy"], size: int) -> None:
        now = datetime.now(UTC)
        self._unsaved.append(Access(time=now, site=site, stream=stream, kind=kind, size=size))
        self._added.notify()

    def add_reads(self, site: str, stream: str, strategy: Strategy, reads: Iterable[Read]) -> None:
        about = Access(time=datetime.now(UTC), site=site, stream=stream, kind="read", size=0)
        for name, cost, result in reads:
            own = {"size": result, "partition": name, "partition_bytes": cost, "strategy": strategy}
            self._unsaved.append(about.model_copy(update=own))
        self._added.notify()

    async def read(self, after: int) -> Accesses:
        """A page from the first record past `after` that is still kept."""
        sql = "SELECT number, record FROM accesses WHERE number > ? AND number <= ? "
        sql += "ORDER BY number LIMIT ?"
        last = self.last
        rows = await asyncio.to_thread(self._catalog.rows, sql, after, last, PAGE_RECORDS)
        records = [Access.model_validate_json(record) for _, record in rows]
        return Accesses(journal=self.name, after=rows[0][0] - 1 if rows else last, records=records)

    async def keep_saving(self) -> None:
        while True:
            await self._added.until(lambda: self._unsaved, None)
            await asyncio.sleep(_SAVE_EVERY_S)
            await asyncio.to_thread(self.save)
            self.grown.notify()

    def save(self) -> None:
        """Blocks. On a full disk the records are dropped, since they only inform."""
        if not self._unsaved:
            return
        with suppress(Unavailable):
            records = [self._unsaved.popleft() for _ in range(len(self._unsaved))]
            if not self._cursors.get("journal"):
                self._cursors.save({"journal": self.name})
            with self._catalog.transaction() as db:
                rows = [(record.model_dump_json(exclude_none=True),) for record in records]
                db.executemany("INSERT INTO accesses (record) VALUES (?)", rows)
                (last,) = db.execute("SELECT max(number) FROM accesses").fetchone()
                db.execute("DELETE FROM accesses WHERE number <= ?", (last - MAX_RECORDS,))
            self.last = last
