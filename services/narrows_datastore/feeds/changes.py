"""Publishes each stream's change feed. The store is the backlog, so an outage loses nothing."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import pyarrow as pa

from narrows.backends.bus import MAX_RECORD_BYTES, Bus, Record
from narrows.model.coverage import Position
from narrows.model.errors import NarrowsError, Unavailable
from narrows.model.names import SEQ
from narrows.runtime.health import Health
from narrows_datastore.feeds.cursors import Cursors
from narrows_datastore.holdings import Holdings
from narrows_datastore.storage.feed import changes
from narrows_datastore.storage.stream import Stream

log = logging.getLogger(__name__)

_PAGE_ROWS = 250_000
_PAUSE_S = 0.5
_RETRY_S = 2
_RECORDS_AT_ONCE = 4
# The rest is for the key and the headers.
_MAX_VALUE_BYTES = MAX_RECORD_BYTES - 1000
_IPC = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)


class ChangeFeed:
    def __init__(self, holdings: Holdings, bus: Bus, cursors: Cursors, health: Health) -> None:
        self._holdings = holdings
        self._bus = bus
        self._cursors = cursors
        self._health = health

    def backlog(self) -> int:
        """In commits."""
        streams = self._holdings.store.streams.items()
        return sum(one.seq - (self._after(key, one) or Position("", 0)).seq for key, one in streams)

    async def run(self) -> None:
        while True:
            seen = self._holdings.store.streams
            behind = [key for key, one in seen.items() if self._after(key, one) != one.position]
            reached = await self._publish_a_page_of_each(behind)
            if reached:
                places = {_feed(key): str(position) for key, position in reached.items()}
                with suppress(Unavailable):
                    await asyncio.to_thread(self._cursors.save, places)
            if len(reached) < len(behind):
                await asyncio.sleep(_RETRY_S)
            elif all(position.seq >= seen[key].seq for key, position in reached.items()):
                # Having caught up, it lets commits gather, so as not to compete with ingest.
                await asyncio.sleep(_PAUSE_S)
                await self._holdings.changed.until(partial(self._has_changed, seen), None)

    def _has_changed(self, seen: object) -> bool:
        return self._holdings.store.streams is not seen

    async def _publish_a_page_of_each(self, keys: list[str]) -> dict[str, Position]:
        """A stream that cannot be read holds up no other."""
        reached, fault = {}, None
        for key in keys:
            try:
                records, position = await asyncio.to_thread(self._page, key)
            except NarrowsError as error:
                fault = f"A stream cannot be published. {error.detail}"
                continue
            await self._publish(records)
            reached[key] = position
        self._health.report("change-feed", fault)
        return reached

    async def _publish(self, records: list[Record]) -> None:
        """Waits out an outage with the page in hand, since reading it again is costly."""
        while records:
            try:
                await self._bus.publish("changes", records[:_RECORDS_AT_ONCE])
            except NarrowsError as error:
                log.debug("Cannot publish changes: %s", error)
                await asyncio.sleep(_RETRY_S)
            else:
                records = records[_RECORDS_AT_ONCE:]

    def _after(self, key: str, stream: Stream) -> Position | None:
        """None also where the stream has lost the history that was published."""
        place = self._cursors.get(_feed(key))
        position = Position.parse(place) if place else None
        return position if position and stream.has_passed(position) else None

    def _page(self, key: str) -> tuple[list[Record], Position]:
        with self._holdings.view() as view:
            stream = view.streams[key]
            after, limit = self._after(key, stream), stream.partition_rows(_PAGE_ROWS)
            rows, reached = changes(stream, self._holdings.store.files, after, limit)
        pieces = list(_cut(stream.schema.name, rows))
        span = {"after": str(after or ""), "position": str(reached)}
        return [
            replace(piece, headers={**piece.headers, **span, "part": f"{number}/{len(pieces)}"})
            for number, piece in enumerate(pieces, 1)
        ], reached


def _feed(key: str) -> str:
    return f"changes/{key}"


def _cut(stream: str, rows: pa.Table) -> Iterator[Record]:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, _plain(rows.schema), options=_IPC) as writer:
        writer.write(rows.cast(_plain(rows.schema)).combine_chunks())
    value = sink.getvalue()
    if len(value) <= _MAX_VALUE_BYTES:
        yield Record(stream, value.to_pybytes())
    elif len(rows) == 1:
        yield Record(stream, b"", {"omitted": str(rows[SEQ][0])})
    else:
        size = max(1, len(rows) * _MAX_VALUE_BYTES // len(value) * 3 // 4)
        for start in range(0, len(rows), size):
            yield from _cut(stream, rows.slice(start, size))


def _plain(schema: pa.Schema) -> pa.Schema:
    """A slice of a dictionary would carry all of it."""
    return pa.schema(
        (field.name, field.type.value_type if pa.types.is_dictionary(field.type) else field.type)
        for field in schema
    )
