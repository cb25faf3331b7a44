"""Group commit: writes that arrive during one sync of the log share the next."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import TypeVar

from fastapi import Request

from narrows.model.errors import BadInput, NarrowsError, Unavailable
from narrows.runtime.http import read_body
from narrows.runtime.tasks import Signal
from narrows_datastore.metrics import Metrics
from narrows_datastore.storage.commit import Ack, Write
from narrows_datastore.storage.store import Store

T = TypeVar("T")

Outcomes = list[Ack | BadInput]

# Telegraf gives up after five seconds, so a refusal must come sooner.
_PATIENCE_S = 3
_BODIES_IN_FLIGHT = 4


class Ingest:
    def __init__(self, store: Store, changed: Signal, metrics: Metrics) -> None:
        """`changed` is notified after each commit, and must be after each seal."""
        self._store = store
        self._changed = changed
        self._metrics = metrics
        self._waiting: list[tuple[Sequence[Write], asyncio.Future[Outcomes]]] = []
        self._arrived = asyncio.Event()
        self._body_bytes = 0
        # Threads of their own, so that nothing else that blocks can hold up a write.
        self._decoding = ThreadPoolExecutor(2, "decode")
        self._committing = ThreadPoolExecutor(1, "commit")

    @asynccontextmanager
    async def admitted(self, request: Request) -> AsyncIterator[bytes]:
        """The body, once there is room for it. Raises Unavailable if none comes soon."""
        store, settings, held = self._store, self._store.settings, 0

        def hold(size: int) -> None:
            """Bytes count as they arrive, so a sender who stalls holds only what it has sent."""
            nonlocal held
            if self._body_bytes + size > _BODIES_IN_FLIGHT * settings.max_body_bytes:
                raise Unavailable("Too many large writes are under way. Try again shortly.")
            self._body_bytes, held = self._body_bytes + size, held + size

        def has_room() -> bool:
            return store.open_bytes < settings.max_open_bytes

        try:
            if not await self._changed.until(has_room, _PATIENCE_S):
                raise Unavailable("Rows arrive faster than they can be sealed. Try again shortly.")
            body = await read_body(request, settings.max_body_bytes, hold)
            hold(len(body) - held)
            yield body
        except NarrowsError as error:
            why = "bad_input" if isinstance(error, BadInput) else "unavailable"
            self._metrics.writes_refused.labels(why).inc()
            raise
        finally:
            self._body_bytes -= held

    async def decode(self, decoder: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._decoding.submit(decoder))

    async def commit(self, writes: Sequence[Write]) -> Outcomes:
        """Returns once the accepted writes are durable and can be queried."""
        done: asyncio.Future[Outcomes] = asyncio.get_running_loop().create_future()
        self._waiting.append((writes, done))
        self._arrived.set()
        return await done

    async def exclusively(self, commit: Callable[[], int]) -> None:
        """Run `commit`, which returns the rows that it stores, with no other write under way."""
        rows = await asyncio.wrap_future(self._committing.submit(commit))
        self._metrics.rows_written.inc(rows)
        self._changed.notify()

    async def run(self) -> None:
        with self._decoding, self._committing:
            while True:
                await self._arrived.wait()
                self._arrived.clear()
                group, self._waiting = self._waiting, []
                await self._commit(group)

    async def _commit(self, group: list[tuple[Sequence[Write], asyncio.Future[Outcomes]]]) -> None:
        writes = [write for some, _ in group for write in some]
        try:
            outcomes = await asyncio.wrap_future(
                self._committing.submit(self._store.commit, writes)
            )
        except Exception as error:
            for _, done in group:
                if not done.done():
                    done.set_exception(error)
            return
        self._metrics.log_syncs.inc()
        fresh = (one for one in outcomes if not isinstance(one, NarrowsError) and not one.duplicate)
        self._metrics.rows_written.inc(sum(ack.rows for ack in fresh))
        self._changed.notify()
        start = 0
        for some, done in group:
            if not done.done():
                done.set_result(outcomes[start : start + len(some)])
            start += len(some)
