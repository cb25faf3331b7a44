"""`GET /v1/streams/{stream}/lineage`."""

import asyncio

from fastapi import APIRouter, Request, Response

from narrows.model.errors import NotFound
from narrows.model.names import fold
from narrows.runtime.auth import needs
from narrows.runtime.http import json_response
from narrows_datastore.holdings import Holdings
from narrows_datastore.lineage import lineage
from narrows_datastore.replication.copies import Copies
from narrows_datastore.routes.paths import stream_name


def router(holdings: Holdings, copies: Copies) -> APIRouter:
    routes = APIRouter(tags=["catalog"], dependencies=needs("read"))

    @routes.get("/v1/streams/{stream:path}/lineage")
    async def read_lineage(request: Request, stream: str) -> Response:
        """Each form in which this site has the stream's rows, and the steps that made it."""
        key, sites = fold(stream_name(request)), await holdings.directory.sites()
        with holdings.view() as view:
            rollups = holdings.store.rollups
            found = await asyncio.to_thread(
                lambda: lineage(view, key, rollups, copies.all(), sites)
            )
        if not found:
            raise NotFound(f"There is no stream {stream!r}. GET /v1/streams lists them.")
        return json_response({"lineage": found})

    return routes
