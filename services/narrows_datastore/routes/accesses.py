"""The journal of access records, for the manager."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Request

from narrows.model.accesses import ACCESSES_PATH, Accesses
from narrows.runtime.feeds import Lag
from narrows.runtime.http import MAX_WAIT_S, long_poll
from narrows_datastore.feeds.journal import Journal


def router(kept: Journal) -> APIRouter:
    routes = APIRouter(include_in_schema=False)

    @routes.get(ACCESSES_PATH)
    async def accesses(
        request: Request,
        journal: str = "",
        after: Annotated[int, Query(ge=0, lt=2**63)] = 0,
        wait_s: Annotated[float, Query(ge=0, le=MAX_WAIT_S)] = 0,
        lag_s: Lag = 0,
    ) -> Accesses:
        async def news() -> None:
            if await kept.grown.until(lambda: kept.last != after, wait_s):
                await asyncio.sleep(lag_s)

        if journal != kept.name:
            return await kept.read(0)
        if after == kept.last:
            await long_poll(request, news())
        return await kept.read(after)

    return routes
