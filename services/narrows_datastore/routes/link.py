"""The routes that the parent calls, through the two brokers."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from functools import partial
from typing import TypeVar

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from narrows.formats.parts import split_parts
from narrows.formats.wire import Allowance, decode_table
from narrows.model.errors import BadInput, Forbidden
from narrows.model.link import CATALOG, ESTIMATE, EXPORT, FRAGMENT, OFFERS, RESTORE, TRANSFER
from narrows.model.names import fold
from narrows.runtime.http import long_poll, read_body, while_connected, worth_logging
from narrows_datastore import messages
from narrows_datastore.holdings import Holdings
from narrows_datastore.messages import (
    Ask,
    CatalogAnswer,
    CatalogAsk,
    Restoration,
    SurveyAsk,
    TransferAsk,
)
from narrows_datastore.query.books import Books
from narrows_datastore.query.responder import Responder
from narrows_datastore.replication.archives import Archives
from narrows_datastore.view import version_of

M = TypeVar("M", bound=BaseModel)

_CHUNK_BYTES = 256 * 1024
# Every commit wakes a waiting parent's poll, which should not then compete with ingest.
_PAUSE_S = 0.1
_REFRESH_S = 10


def router(holdings: Holdings, responder: Responder, books: Books, archives: Archives) -> APIRouter:
    routes = APIRouter(include_in_schema=False)

    @routes.post(FRAGMENT.path)
    @routes.post(EXPORT.path)
    @routes.post(OFFERS.path)
    async def answer(request: Request) -> Response:
        ask, bulk = await _read(request, Ask), request.scope["path"] == EXPORT.path
        parts = await while_connected(request, responder.answer(ask, bulk=bulk))
        worth_logging(request, bytes=(size := sum(map(len, parts))))
        if size <= _CHUNK_BYTES:
            return Response(b"".join(parts))
        return StreamingResponse(_chunks(parts))

    @routes.post(ESTIMATE.path)
    async def estimate(request: Request) -> Response:
        surveying = responder.survey(await _read(request, SurveyAsk))
        return Response(messages.encode(await while_connected(request, surveying)))

    @routes.post(TRANSFER.path)
    async def transfer(request: Request) -> Response:
        ask = await _read(request, TransferAsk)
        return StreamingResponse(await asyncio.to_thread(books.outbox.read, ask.token, ask.offset))

    @routes.post(RESTORE.path)
    async def restore(request: Request) -> Response:
        settings = holdings.store.settings
        parts = split_parts(body := await read_body(request, settings.max_body_bytes))
        if len(parts) != 2:
            raise BadInput("An archived file comes as a header and its rows.")
        about = messages.decode(Restoration, parts[0])
        if "restore" not in settings.parent_may:
            raise Forbidden(
                f"The setting parent_may of {settings.site!r} lacks `restore`. Add that there.",
                refused=True,
            )
        if fold(about.site) == fold(settings.site):
            rows = await asyncio.to_thread(decode_table, parts[1], Allowance(messages.MAX_CELLS))
            await books.restorer.restore(about, rows)
        else:
            await while_connected(request, archives.pass_down(about.site, bytes(body)))
        return Response()

    @routes.post(CATALOG.path)
    async def catalog(request: Request) -> Response:
        ask = await _read(request, CatalogAsk)
        if ask.want:
            with holdings.view() as view:
                news = CatalogAnswer(schemas={key: view.schemas(key) for key in ask.want})
        else:
            if not ask.wait_s:  # A query is waiting, and needs the newest from further down too.
                sites = await holdings.directory.sites()
                await holdings.directory.refresh_all(sites, _REFRESH_S)
            news = await long_poll(request, _news(holdings, ask))
        return Response(messages.encode(news))

    return routes


async def _news(holdings: Holdings, ask: CatalogAsk) -> CatalogAnswer:
    loop = asyncio.get_running_loop()
    deadline, compared = loop.time() + ask.wait_s, None
    while True:
        with holdings.view() as view:
            now = {key: view.offerable(key) for key in ask.sealed}
            news = CatalogAnswer(sealed={k: new for k, new in now.items() if new != ask.sealed[k]})
            # Comparing these is nearly free while they are the same objects; digests are not.
            own = [(stream.schema, stream.aged) for stream in view.streams.values()]
            schemas = own, view.below, view.held
            if schemas != compared:
                compared, digests = schemas, await asyncio.to_thread(view.digests)
                news.digests = None if version_of(digests) == ask.version else digests
        if news.sealed or news.digests is not None or loop.time() >= deadline:
            return news
        await holdings.changed.until(partial(holdings.differs_from, view), deadline - loop.time())
        await asyncio.sleep(_PAUSE_S)


async def _read(request: Request, kind: type[M]) -> M:
    return messages.decode(kind, await read_body(request, messages.MAX_MESSAGE_BYTES))


async def _chunks(parts: Sequence[bytes]) -> AsyncIterator[bytes]:
    for part in parts:
        for start in range(0, len(part), _CHUNK_BYTES):
            yield part[start : start + _CHUNK_BYTES]
