"""Runs a portal's statement and sends its rows. The client may cancel either."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

import pyarrow as pa

from narrows_postgres import messages
from narrows_postgres.channel import Channel
from narrows_postgres.errors import Refusal, State
from narrows_postgres.portals import HeldAnswers, Named, Portal, are_binary
from narrows_postgres.session import Outcome, Session, has_rows
from narrows_postgres.values.rows import data_rows
from narrows_postgres.values.types import column_types

T = TypeVar("T")

_SLICE_BYTES, _SLICE_ROWS = 2**20, 32_768


class Execution:
    def __init__(self, channel: Channel, session: Session, named: Named, held: HeldAnswers) -> None:
        self._channel = channel
        self._session = session
        self._named = named
        self._held = held
        self._work: asyncio.Task[Any] | None = None

    def cancel(self) -> None:
        if self._work:
            self._work.cancel()

    async def cancellable(self, work: Coroutine[Any, Any, T]) -> T:
        self._work = task = asyncio.create_task(work)
        try:
            return await task
        except asyncio.CancelledError:
            if (own := asyncio.current_task()) and own.cancelling():
                raise
            raise Refusal(State.CANCELLED, "The query was cancelled by its client.") from None
        finally:
            self._work = None

    async def describe(self, portal: Portal) -> None:
        """It runs the query, whose answer then waits in the portal."""
        statement = portal.prepared.statement
        if not statement or not has_rows(statement):
            return self._channel.send(messages.NO_DATA)
        rows = (await self._outcome(portal)).rows
        assert rows is not None
        binary = are_binary(portal.formats, rows.num_columns)
        return self._channel.send(
            messages.columns(rows.column_names, column_types(rows.schema), binary)
        )

    async def execute(self, portal: Portal, most: int = 0) -> None:
        """With `most`, any further rows stay in the portal."""
        if not portal.prepared.statement:
            return self._channel.send(messages.EMPTY_QUERY)
        tag, rows, _ = await self._outcome(portal)
        if rows is None:
            return self._channel.send(messages.complete(tag))
        self._held.use(portal)
        page = rows.slice(portal.sent, most or None)
        portal.sent += len(page)
        try:
            await self.cancellable(self._send(page, are_binary(portal.formats, rows.num_columns)))
        except Refusal:  # How much of the page went is not known, so there is no going on.
            self._held.release(portal)
            portal.is_dropped = True
            raise
        if portal.sent < len(rows):
            self._held.rest(portal)
            return self._channel.send(messages.SUSPENDED)
        self._held.release(portal)
        return self._channel.send(
            messages.complete(f"{tag} {len(page)}" if tag == "SELECT" else tag)
        )

    async def _outcome(self, portal: Portal) -> Outcome:
        if portal.outcome:
            return portal.outcome
        statement, described = portal.prepared.statement, portal.prepared.described
        assert statement is not None
        if tag := self._named.run(statement):
            return Outcome(tag)
        outcome = await self.cancellable(self._session.run(statement, portal.arguments))
        if (rows := outcome.rows) is not None:
            if described not in (None, column_types(rows.schema)):
                # By this routine's name, drivers know to prepare the statement again.
                raise Refusal(
                    State.NOT_SUPPORTED,
                    "cached plan must not change result type",
                    H="Prepare the statement again, or cast its parameters.",
                    R="RevalidateCachedQuery",
                )
            self._held.hold(portal, rows.nbytes)
        self._channel.send(*map(messages.warning, outcome.caveats))
        portal.outcome = outcome
        return outcome

    async def _send(self, rows: pa.Table, binary: list[bool]) -> None:
        step = min(_SLICE_ROWS, 1 + _SLICE_BYTES * len(rows) // max(1, rows.nbytes))
        for first in range(0, len(rows), step):
            self._channel.send(await asyncio.to_thread(data_rows, rows.slice(first, step), binary))
            await self._channel.flush(if_full=True)
