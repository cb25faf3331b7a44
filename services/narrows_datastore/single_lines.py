"""Writes of one line each. Those that wait together are parsed and committed as one."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from narrows.formats.line_protocol import parse_separate
from narrows.model.errors import Unavailable
from narrows_datastore.ingest import Ingest
from narrows_datastore.storage.commit import Ack, Write
from narrows_datastore.storage.store import Store

_TURNS_TO_ARRIVE, _MOST_TURNS = 3, 8


class _Line(NamedTuple):
    body: bytes
    arrival_ns: int
    stored: asyncio.Future[bool]


class SingleLines:
    def __init__(self, store: Store, ingest: Ingest) -> None:
        self._store = store
        self._ingest = ingest
        self._waiting = defaultdict[str, list[_Line]](list)
        self._arrived = asyncio.Event()

    async def store(self, body: bytes, precision: str, arrival_ns: int) -> bool:
        """True once it is durable. False if it was not stored, and is to be written by itself."""
        if not self._ingest.has_room():
            return False
        stored: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._waiting[precision].append(_Line(body, arrival_ns, stored))
        self._arrived.set()
        return await stored

    async def run(self) -> None:
        while True:
            await self._arrived.wait()
            await self._let_more_arrive()
            waiting, self._waiting = self._waiting, defaultdict(list)
            await asyncio.gather(*(self._answer(*group) for group in waiting.items()))

    async def _let_more_arrive(self) -> None:
        """For as long as the event loop has more, since a group costs as much as fifty lines."""
        for _ in range(_MOST_TURNS):
            self._arrived.clear()
            for _ in range(_TURNS_TO_ARRIVE):
                await asyncio.sleep(0)
            if not self._arrived.is_set():
                return

    async def _answer(self, precision: str, lines: Sequence[_Line]) -> None:
        stored = set[int]()
        try:
            stored = await self._commit(precision, lines)
        except Unavailable:
            pass
        except Exception as error:
            for line in lines:
                if not line.stored.done():
                    line.stored.set_exception(error)
        for number, line in enumerate(lines, 1):
            if not line.stored.done():
                line.stored.set_result(number in stored)

    async def _commit(self, precision: str, lines: Sequence[_Line]) -> set[int]:
        bodies, arrivals, _ = zip(*lines, strict=True)
        batches = await self._ingest.decode(
            lambda: parse_separate(bodies, arrivals, precision=precision, known=self._store.schema)
        )
        writes = [Write(one.batch, default_identity="series") for one in batches]
        outcomes = zip(batches, await self._ingest.commit(writes) if writes else (), strict=True)
        return {n for one, ack in outcomes if isinstance(ack, Ack) for n in one.lines.tolist()}
