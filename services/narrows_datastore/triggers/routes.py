"""The list of firings, for users and for the parent."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from narrows.model.firings import MAX_FIRINGS
from narrows.model.link import FIRINGS
from narrows.model.names import fold
from narrows.runtime.auth import grant_of, needs
from narrows.runtime.http import MAX_WAIT_S, long_poll, read_body
from narrows_datastore import messages
from narrows_datastore.retention.rules import Rules
from narrows_datastore.routes.paths import check_parameters
from narrows_datastore.triggers.book import Book
from narrows_datastore.triggers.gathering import FiringsAsk
from narrows_datastore.triggers.listing import Wanted, next_page

_MAX_ASK_BYTES = 4096
_MAX_PAGE_BYTES = 4 * 2**20


def router(book: Book, rules: Rules) -> APIRouter:
    routes = APIRouter(tags=["triggers"])

    @routes.get("/v1/firings", dependencies=needs("read"))
    async def list_firings(
        request: Request,
        after: Annotated[str | None, Query(description="The `last` of an answer.")] = None,
        stream: str | None = None,
        limit: Annotated[int, Query(ge=1, le=MAX_FIRINGS)] = 100,
        wait_s: Annotated[float, Query(ge=0, le=MAX_WAIT_S)] = 0,
    ) -> Response:
        """The latest firings of this site and those below it, or the next ones `after` an id."""
        check_parameters(request, ("after", "stream", "limit", "wait_s"))
        grant = grant_of(request)
        if stream is not None:
            grant.check(stream)
        only = grant.streams if stream is None else [fold(stream)]
        wanted = Wanted(after, limit, _MAX_PAGE_BYTES, only, newest=True)
        page = await long_poll(request, next_page(book, wanted, wait_s))
        return Response(page.encode(), media_type="application/json")

    @routes.post(FIRINGS.path, include_in_schema=False)
    async def hand_up(request: Request) -> Response:
        ask = messages.decode(FiringsAsk, await read_body(request, _MAX_ASK_BYTES))
        wanted = Wanted(ask.after, MAX_FIRINGS, ask.max_bytes, hidden=lambda: rules.privacy)
        return Response((await long_poll(request, next_page(book, wanted, ask.wait_s))).encode())

    return routes
