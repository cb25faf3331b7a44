"""Follows the datastore's journal of accesses once, for all that read it."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from narrows.backends.bus import Record
from narrows.model.accesses import ACCESSES_PATH, Accesses
from narrows.model.errors import Unavailable
from narrows.runtime.feeds import POLL_S, RETRY_S, follow
from narrows.runtime.resources import Consumer


class Place(NamedTuple):
    journal: str = ""
    after: int = 0


class Reader(Protocol):
    """Saves its place together with what it made of the records, so that none counts twice."""

    async def load(self) -> Place:
        """Where it left off. May raise Unavailable."""

    async def add(self, batch: Accesses) -> None:
        """Its place is then the end of `batch`."""


class Follower:
    """Starts from the reader that is furthest behind, and spares the others what they have had."""

    def __init__(self, consumer: Consumer, readers: Sequence[Reader]) -> None:
        self._consumer = consumer
        self._readers = readers
        self._places: list[Place] = []
        self._place: Place | None = None

    async def run(self) -> None:
        while len(self._places) < len(self._readers):
            try:
                self._places.append(await self._readers[len(self._places)].load())
            except Unavailable:
                await asyncio.sleep(2 * RETRY_S)
        if self._consumer.peers.has("datastore"):
            bus = self._consumer.bus_from("datastore")
            await follow(bus, "accesses", poll=self._poll, apply=self._add, hear=self._hear)

    async def _poll(self, lag_s: float) -> Accesses:
        if self._place is None:
            # The journal may have been replaced, cut or restored since a place was saved.
            pages = [await self._fetch(place, 0, 0) for place in self._places]
            self._places = [Place(page.journal, page.after) for page in pages]
            self._place = min(self._places)
        return await self._fetch(self._place, POLL_S, lag_s)

    async def _fetch(self, place: Place, wait_s: float, lag_s: float) -> Accesses:
        return await self._consumer.peers.fetch(
            "datastore",
            ACCESSES_PATH,
            Accesses,
            params=place._asdict() | {"wait_s": wait_s, "lag_s": lag_s},
            within_s=wait_s + 15,
        )

    def _hear(self, record: Record) -> Accesses | None:
        batch, place = Accesses.model_validate_json(record.value), self._place
        if place and batch.journal == place.journal and batch.after <= place.after < batch.last:
            return _past(batch, place.after)
        return None

    async def _add(self, batch: Accesses) -> None:
        end = Place(batch.journal, batch.last)
        restored = self._place is not None and batch.last < self._place.after
        for number, (reader, place) in enumerate(zip(self._readers, self._places, strict=True)):
            if restored or place.journal != batch.journal:
                await reader.add(batch)
            elif place.after <= batch.last:
                await reader.add(_past(batch, place.after))
            else:
                continue
            self._places[number] = end
        self._place = end


def _past(batch: Accesses, after: int) -> Accesses:
    seen = max(0, after - batch.after)
    return Accesses(journal=batch.journal, after=batch.after + seen, records=batch.records[seen:])
