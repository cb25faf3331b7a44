"""Group commit: writes that arrive during one sync of the log share the next."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import TypeVar

from fastapi import Request

from narrows.formats.table_bodies import table_too_large
from narrows.model.errors import BadInput, NarrowsError, TooLarge, Unavailable
from narrows.runtime.http import read_body
from narrows.runtime.tasks import Signal
from narrows_datastore.metrics import Metrics
from narrows_datastore.references.shelf import Shelf
from narrows_datastore.storage.commit import Ack, Write
from narrows_datastore.storage.group import Group
from narrows_datastore.storage.store import Store

T = TypeVar("T")

Outcomes = list[Ack | BadInput]

# Telegraf gives up after five seconds, so a refusal must come sooner.
_PATIENCE_S = 3
_BODIES_IN_FLIGHT = 4


class Ingest:
    def __init__(self, store: Store, shelf: Shelf, changed: Signal, metrics: Metrics) -> None:
        """`changed` is notified after each commit, and must be after each seal."""
        self.on_commit: Callable[[Iterable[str]], None] = lambda _: None
        """Told the names of the streams that a group of writes was for."""
        self._store = store
        self._shelf = shelf
        self._changed = changed
        self._metrics = metrics
        self._waiting: list[tuple[Sequence[Write], asyncio.Future[Outcomes]]] = []
        self._arrived = asyncio.Event()
        self._body_bytes = 0
        # Threads of their own, so that nothing else that blocks can hold up a write.
        self._decoding = ThreadPoolExecutor(2, "decode")
        self._committing = ThreadPoolExecutor(1, "commit")

    @asynccontextmanager
    async def admitted(
        self, request: Request, *, table: bool = False, snappy_bytes: int | None = None
    ) -> AsyncIterator[bytes]:
        """The body, once there is room for it. Raises Unavailable if none comes soon.

        With `snappy_bytes`, it comes as a block of Snappy, and has that further limit.
        """
        settings, held = self._store.settings, 0
        most: int = settings.max_table_bytes if table else settings.max_body_bytes
        most = min(most, snappy_bytes or most)

        def hold(size: int) -> None:
            """Bytes count as they arrive, so a sender who stalls holds only what it has sent."""
            nonlocal held
            if self._body_bytes + size > _BODIES_IN_FLIGHT * max(settings.max_body_bytes, most):
                raise Unavailable("Too many large writes are under way. Try again shortly.")
            self._body_bytes, held = self._body_bytes + size, held + size

        try:
            if not await self._changed.until(self.has_room, _PATIENCE_S):
                raise Unavailable("Rows arrive faster than they can be sealed. Try again shortly.")
            try:
                body = await read_body(request, most, hold, snappy=bool(snappy_bytes))
            except TooLarge as error:
                raise (table_too_large(most) if table else error) from None
            hold(max(0, len(body) - held))
            yield body
        except NarrowsError as error:
            why = "bad_input" if isinstance(error, BadInput) else "unavailable"
            self._metrics.writes_refused.labels(why).inc()
            raise
        finally:
            self._body_bytes -= held

    def has_room(self) -> bool:
        return self._store.open_bytes < self._store.settings.max_open_bytes

    async def decode(self, decoder: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._decoding.submit(decoder))

    async def commit(self, writes: Sequence[Write]) -> Outcomes:
        """Returns once the accepted writes are durable and can be queried."""
        done: asyncio.Future[Outcomes] = asyncio.get_running_loop().create_future()
        self._waiting.append((writes, done))
        self._arrived.set()
        return await done

    async def commit_whole(self, writes: Sequence[Write]) -> Outcomes:
        """As `commit`, but if any is refused, none is stored, whatever its outcome says."""

        def attempt() -> tuple[Outcomes, bool]:
            with self._store.no_writes():
                outcomes = self._store_unless_tables(writes, self._rehearse)
                if any(isinstance(one, BadInput) for one in outcomes):
                    return outcomes, False
                return self._store.commit(writes), True

        async def attempt_and_tell() -> Outcomes:
            outcomes, is_stored = await asyncio.wrap_future(self._committing.submit(attempt))
            if is_stored:
                self._announce(writes, outcomes)
            return outcomes

        return await asyncio.shield(attempt_and_tell())

    async def exclusively(self, commit: Callable[[], int]) -> None:
        """Run `commit`, which returns the rows that it stores, with no other write under way."""
        self._metrics.rows_written.inc(await self.between_writes(commit))

    async def between_writes(self, change: Callable[[], T]) -> T:
        """Run `change` with no write under way. It is announced even if the caller has gone."""
        done = asyncio.wrap_future(self._committing.submit(change))
        done.add_done_callback(lambda _: self._changed.notify())
        return await asyncio.shield(done)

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
                self._committing.submit(self._store_unless_tables, writes, self._store.commit)
            )
        except Exception as error:
            for _, done in group:
                if not done.done():
                    done.set_exception(error)
            return
        self._announce(writes, outcomes)
        start = 0
        for some, done in group:
            if not done.done():
                done.set_result(outcomes[start : start + len(some)])
            start += len(some)

    def _announce(self, writes: Sequence[Write], outcomes: Outcomes) -> None:
        self._metrics.log_syncs.inc()
        fresh = (one for one in outcomes if not isinstance(one, NarrowsError) and not one.duplicate)
        self._metrics.rows_written.inc(sum(ack.rows for ack in fresh))
        self._changed.notify()
        self.on_commit(write.batch.stream for write in writes)

    def _rehearse(self, writes: Sequence[Write]) -> Outcomes:
        """What the store would make of them. Nothing changes."""
        store = self._store
        state = store.settings, store.streams, store.receipts, store.epoch
        group, outcomes = Group(*state, store.clock(), store.files, store.max_ages_s), Outcomes()
        for write in writes:
            try:
                outcomes.append(group.add(write))
            except BadInput as refusal:
                outcomes.append(refusal)
        return outcomes

    def _store_unless_tables(
        self, writes: Sequence[Write], commit: Callable[[Sequence[Write]], Outcomes]
    ) -> Outcomes:
        """Tables change on this thread too, so a table and a stream never both take a name."""
        clashes = [self._shelf.clash(write.batch.stream) for write in writes]
        free = [write for write, clash in zip(writes, clashes, strict=True) if clash is None]
        stored = iter(commit(free))
        return [clash or next(stored) for clash in clashes]
