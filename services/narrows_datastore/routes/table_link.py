"""The routes by which the parent hands tables down."""

from fastapi import APIRouter, Request, Response

from narrows.formats.parts import split_parts
from narrows.model.errors import BadInput
from narrows.model.link import TABLE_LIST, TABLE_ROWS
from narrows.runtime.http import long_poll, read_body
from narrows.runtime.settings import MiB, Settings
from narrows_datastore import messages
from narrows_datastore.references.messages import ListAsk
from narrows_datastore.references.taker import Taker


def router(taker: Taker, settings: Settings) -> APIRouter:
    routes = APIRouter(include_in_schema=False)

    @routes.post(TABLE_LIST.path)
    async def table_list(request: Request) -> Response:
        ask = messages.decode(ListAsk, await read_body(request, MiB))
        return Response(messages.encode(await long_poll(request, taker.answer(ask))))

    @routes.post(TABLE_ROWS.path)
    async def table_rows(request: Request) -> Response:
        # Rows that do not compress take a little more on the link than their size.
        parts = split_parts(await read_body(request, 2 * settings.max_table_bytes + MiB))
        if len(parts) != 2:
            raise BadInput("A table comes as its version and its rows.")
        await taker.take(parts[0].decode(errors="replace"), parts[1])
        return Response()

    return routes
