"""The change feed for the site's own services: several streams at once, and no query worker."""

import asyncio
import time

from fastapi import APIRouter, Request, Response

from narrows.formats.ipc import pack
from narrows.formats.parts import join_parts
from narrows.model.coverage import Position
from narrows.model.following import FOLLOW_PATH, FollowAnswer, FollowAsk, Reached, Reading
from narrows.model.names import SEQ, fold
from narrows.runtime.http import long_poll
from narrows_datastore.holdings import Holdings
from narrows_datastore.storage.feed import changes
from narrows_datastore.storage.stream import Stream

_PAGE_ROWS = 250_000


def router(holdings: Holdings) -> APIRouter:
    routes, store = APIRouter(include_in_schema=False), holdings.store

    def has_news(reading: Reading) -> bool:
        stream = store.streams.get(fold(reading.stream))
        return reading.rows and stream is not None and str(stream.position) != reading.after

    def page(reading: Reading) -> tuple[Reached, bytes]:
        reached, key = Reached(), fold(reading.stream)
        with store.files.pinned():
            if (stream := store.streams.get(key)) is None:
                return reached, b""
            reached.stream = None if stream.aged.is_deleted else stream.schema
            reached.position = str(stream.position)
            if not reading.rows or reached.position == reading.after:
                return reached, b""
            after = Position.parse(reading.after) if reading.after else None
            if after and not stream.has_passed(after):
                after, reached.rewound = _before_this_run(stream, store.epoch), True
            limit = stream.partition_rows(_PAGE_ROWS)
            rows, position = changes(
                stream, store.files, after, limit, reading.columns, reading.since
            )
        reached.position, reached.more = str(position), position != stream.position
        rows = rows.drop_columns([SEQ]).unify_dictionaries().combine_chunks()
        return reached, pack(rows) if len(rows) else b""

    def answer(ask: FollowAsk, waited_s: float) -> bytes:
        pages, tables = list(map(page, ask.readings)), holdings.shelf.tables
        versions = {key: tables[key].entry.version for key in ask.tables if key in tables}
        header = FollowAnswer(
            reached=[reached for reached, _ in pages], tables=versions, waited_s=waited_s
        )
        return b"".join(join_parts([header.model_dump_json().encode(), *(p for _, p in pages)]))

    @routes.post(FOLLOW_PATH)
    async def follow(request: Request, ask: FollowAsk) -> Response:
        def has_any() -> bool:
            return any(map(has_news, ask.readings))

        began, had_any = time.monotonic(), has_any()
        await long_poll(request, holdings.changed.until(has_any, ask.wait_s))
        waited_s = 0 if had_any else time.monotonic() - began
        return Response(await asyncio.to_thread(answer, ask, waited_s))

    return routes


def _before_this_run(stream: Stream, epoch: str) -> Position | None:
    first = next((run.seq for run in stream.epochs if run.epoch == epoch), stream.seq + 1)
    return stream.position_of(first - 1) if first > 1 else None
