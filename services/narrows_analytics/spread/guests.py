"""Runs the boxes that this site's parent lends to it. Nothing of them is stored here."""

import asyncio
from collections.abc import Callable
from functools import partial

import pyarrow as pa
from pydantic import ValidationError

from narrows.formats.parts import split_parts
from narrows.model.boxes import Lookup
from narrows.model.errors import BadInput, Forbidden, NarrowsError, Unavailable
from narrows.model.names import fold
from narrows.runtime.settings import Settings
from narrows_analytics.datastore import Datastore
from narrows_analytics.messages import Loan, Lodged
from narrows_analytics.process import Process
from narrows_analytics.spread.sharing import Sharing

_RESTS_AFTER_S = 600


class _Room:
    """One pipeline's errands, in turn, in a process of its own."""

    def __init__(self, spawn: Callable[[], Process], on_rest: Callable[[], object]) -> None:
        self._spawn, self._on_rest, self._one_at_a_time = spawn, on_rest, asyncio.Lock()
        self._process: Process | None = None
        self._resting: asyncio.TimerHandle | None = None

    async def do(self, job: Lodged) -> bytes:
        async with self._one_at_a_time:
            if self._resting:
                self._resting.cancel()
            try:
                if not (self._process and self._process.is_alive):
                    self.close()
                    self._process = self._spawn()
                await self._process.send(job)
                answer: bytes = await self._process.receive()
            except asyncio.CancelledError:
                self.close()
                raise
            finally:
                self._resting = asyncio.get_running_loop().call_later(_RESTS_AFTER_S, self._on_rest)
            return answer

    def close(self) -> None:
        if self._process:
            self._process.end()
        self._process = None


class Guests:
    def __init__(
        self,
        settings: Settings,
        datastore: Datastore,
        sharing: Sharing,
        spawn: Callable[[], Process],
    ) -> None:
        self._settings, self._datastore, self._sharing = settings, datastore, sharing
        self._spawn, self._rooms = spawn, dict[str, _Room]()
        self._tables: dict[str, tuple[str, pa.Table]] = {}

    async def do(self, body: bytes) -> bytes:
        if not {"resources", "react"} <= set(self._settings.parent_may):
            raise Forbidden(
                f"Site {self._settings.site!r} lacks `resources` or `react` in parent_may."
            )
        try:
            head, content = await asyncio.to_thread(split_parts, body)
            loan = Loan.model_validate_json(head)
        except (ValidationError, ValueError, NarrowsError):
            raise BadInput(
                "The site cannot read the errand, and may be of an older release."
            ) from None
        tables = await self._table(fold(loan.box.lookup)) if isinstance(loan.box, Lookup) else {}
        if (key := loan.pipeline) not in self._rooms:
            if len(self._rooms) >= (most := self._settings.max_pipelines):
                raise Unavailable(f"It runs lent boxes of {most} pipelines. Raise max_pipelines.")
            self._rooms[key] = _Room(self._spawn, partial(self._vacate, key))
        return await self._rooms[key].do(Lodged(loan, content, tables))

    def close(self) -> None:
        for key in list(self._rooms):
            self._vacate(key)

    def _vacate(self, key: str) -> None:
        if room := self._rooms.pop(key, None):
            room.close()
        self._tables = self._tables if self._rooms else {}

    async def _table(self, key: str) -> dict[str, pa.Table]:
        if any(fold(rule.stream) == key for rule in await self._sharing.rules()):
            raise Forbidden(f"A privacy rule keeps {key!r} at {self._settings.site!r}.")
        answer, _ = await self._datastore.follow([], [key])
        if not (version := answer.tables.get(key)):
            return {}
        if (held := self._tables.get(key)) is None or held[0] != version:
            held = self._tables[key] = version, await self._datastore.table(key)
        return {key: held[1]}
