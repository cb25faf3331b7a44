"""The broker's routes, and what runs behind them."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response, WebSocket
from prometheus_client import Counter

from narrows.model.link import Sites
from narrows.model.names import fold
from narrows.model.sites import SITE_RECORD, SiteRecord
from narrows.runtime.auth import needs
from narrows.runtime.http import MAX_WAIT_S, long_poll
from narrows.runtime.relay import RELAY_PATH
from narrows.runtime.resources import ResourceCache
from narrows.runtime.service import Context, Service
from narrows_broker.downlink import Downlinks
from narrows_broker.greeting import LINK_PATH
from narrows_broker.link import allowed_route
from narrows_broker.memory import Memory
from narrows_broker.metrics import LinkMetrics
from narrows_broker.relay import Relay
from narrows_broker.tree import Tree
from narrows_broker.uplink import Dialler


def create(context: Context) -> Service:
    settings = context.settings
    memory = Memory(context.folder)
    tree = Tree(settings.site, memory, settings.max_children)

    def retire() -> None:
        tree.retire({fold(name) for name, record in records.specs.items() if record.retired})

    records: ResourceCache[SiteRecord] = ResourceCache(context, SITE_RECORD, SiteRecord, retire)
    retire()
    dialler = Dialler(context, tree, memory.state) if settings.parent else None
    context.metrics.register(LinkMetrics(tree, dialler))
    refusals = Counter(
        "narrows_link_refusals", "Links refused after their greeting.", registry=context.metrics
    )
    router = APIRouter(tags=["broker"])
    downlinks = Downlinks(context, tree, refusals)

    @router.websocket(LINK_PATH, dependencies=needs("link"))
    async def link(websocket: WebSocket) -> None:
        await downlinks.serve(websocket)

    @router.get("/v1/sites", dependencies=needs("read"))
    async def sites(
        request: Request,
        after: str | None = None,
        wait_s: Annotated[float, Query(ge=0, le=MAX_WAIT_S)] = 0,
    ) -> Sites:
        """Every site below this one. With `after`, waits up to `wait_s` for another version."""
        if after is not None:
            await long_poll(request, tree.changed_since(after, wait_s))
        uplink = dialler.status() if dialler else None
        return Sites(site=settings.site, sites=tree.sites(), uplink=uplink, version=tree.version)

    @router.post(RELAY_PATH, response_class=Response, include_in_schema=False)
    async def relay(
        request: Request,
        site: str,
        path: str,
        timeout_s: Annotated[float, Query(ge=0, allow_inf_nan=False)],
    ) -> Response:
        return Relay(request, tree.link(site), allowed_route(path, "parent").path, timeout_s)

    @asynccontextmanager
    async def running() -> AsyncIterator[None]:
        dialling = [dialler.keep_connected()] if dialler else []
        try:
            loops = memory.keep_saving(), records.follow(), *dialling
            async with context.health.vital("broker", *loops):
                yield
        finally:
            await memory.close()

    return Service(router, running)
