"""Runs the boxes that this site's parent lends to it. Nothing of them is stored here."""

import asyncio
from collections.abc import Callable

import pyarrow as pa
from pydantic import ValidationError

from narrows.formats.parts import split_parts
from narrows.model.boxes import Lookup
from narrows.model.errors import BadInput, Forbidden, NarrowsError
from narrows.model.names import fold
from narrows.runtime.settings import Settings
from narrows_analytics.datastore import Datastore
from narrows_analytics.messages import Loan, Lodged
from narrows_analytics.process import Process
from narrows_analytics.spread.sharing import Sharing

_RESTS_AFTER_S = 600


class Guests:
    """One process does their errands in turn."""

    def __init__(
        self,
        settings: Settings,
        datastore: Datastore,
        sharing: Sharing,
        spawn: Callable[[], Process],
    ) -> None:
        self._settings, self._datastore, self._sharing = settings, datastore, sharing
        self._spawn, self._one_at_a_time = spawn, asyncio.Lock()
        self._process: Process | None = None
        self._resting: asyncio.TimerHandle | None = None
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
        async with self._one_at_a_time:
            if not (self._process and self._process.is_alive):
                self.close()
                self._process = self._spawn()
            if self._resting:
                self._resting.cancel()
            try:
                await self._process.send(Lodged(loan, content, tables))
                answer: bytes = await self._process.receive()
            except asyncio.CancelledError:
                self.close()
                raise
            finally:
                self._resting = asyncio.get_running_loop().call_later(_RESTS_AFTER_S, self.close)
            return answer

    def close(self) -> None:
        if self._process:
            self._process.end()
        self._process, self._tables = None, {}

    async def _table(self, key: str) -> dict[str, pa.Table]:
        if any(fold(rule.stream) == key for rule in await self._sharing.rules()):
            raise Forbidden(f"A privacy rule keeps {key!r} at {self._settings.site!r}.")
        answer, _ = await self._datastore.follow([], [key])
        if not (version := answer.tables.get(key)):
            return {}
        if (held := self._tables.get(key)) is None or held[0] != version:
            held = self._tables[key] = version, await self._datastore.table(key)
        return {key: held[1]}
