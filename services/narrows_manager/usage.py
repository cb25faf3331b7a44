"""Totals of the datastore's access records: which streams of which sites cost bytes."""

import asyncio
import contextlib
from datetime import datetime

from pydantic import BaseModel

from narrows.backends.state import StateStore
from narrows.model.accesses import Access, Accesses
from narrows.model.errors import Unavailable
from narrows.model.names import fold
from narrows_manager.accesses import Place

USAGE = "usage"
MAX_TOTALS = 10_000
_SAVE_EVERY_S = 60


class Total(BaseModel):
    site: str
    stream: str
    results: int = 0
    result_bytes: int = 0
    copies: int = 0
    copy_bytes: int = 0
    since: datetime
    last_access: datetime


class _Saved(BaseModel):
    """Totals and the place in the journal are one document, so no record counts twice."""

    journal: str = ""
    after: int = 0
    totals: list[Total] = []


class Usage:
    def __init__(self, store: StateStore) -> None:
        self._store = store
        self._loaded = False
        self._place = self._saved_at = Place()
        # In order of last access.
        self._totals: dict[tuple[str, str], Total] = {}

    def totals(self) -> list[Total]:
        """Costliest first."""
        if not self._loaded:
            raise Unavailable("The manager has yet to read its state. See /v1/status.")
        return sorted(self._totals.values(), key=lambda one: -one.result_bytes - one.copy_bytes)

    async def load(self) -> Place:
        stored = await self._store.resources(USAGE)
        saved = _Saved.model_validate(stored[0].spec) if stored else _Saved()
        self._place = self._saved_at = Place(saved.journal, saved.after)
        self._totals = {(fold(one.site), fold(one.stream)): one for one in saved.totals}
        self._loaded = True
        return self._place

    async def add(self, batch: Accesses) -> None:
        for access in batch.records:
            if access.kind != "read":
                self._count(access)
        self._place = Place(batch.journal, batch.last)

    async def keep_saving(self) -> None:
        while True:
            await asyncio.sleep(_SAVE_EVERY_S)
            await self.save()

    async def save(self) -> None:
        """What is not saved is counted again from the journal, so a failure loses nothing."""
        if (place := self._place) == self._saved_at:
            return
        saved = _Saved(**place._asdict(), totals=list(self._totals.values()))
        with contextlib.suppress(Unavailable):
            await self._store.put(USAGE, USAGE, saved.model_dump(mode="json"))
            self._saved_at = place

    def _count(self, access: Access) -> None:
        key, time = (fold(access.site), fold(access.stream)), access.time
        total = self._totals.pop(key, None) or Total(
            site=access.site, stream=access.stream, since=time, last_access=time
        )
        total.last_access = time
        if access.kind == "result":
            total.results += 1
            total.result_bytes += access.size
        else:
            total.copies += 1
            total.copy_bytes += access.size
        self._totals[key] = total
        if len(self._totals) > MAX_TOTALS:
            del self._totals[next(iter(self._totals))]
