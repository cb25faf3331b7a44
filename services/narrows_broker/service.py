"""The broker's routes, and what runs behind them."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import lru_cache
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response, WebSocket
from prometheus_client import Counter

from narrows.model.link import DIALS_PATH, GOSSIP, PEERS_PATH, Budget, PeerList, Sites
from narrows.model.link_policy import SUPPOSED_BUDGET_PATH, LinkPolicy
from narrows.runtime.auth import needs
from narrows.runtime.http import MAX_WAIT_S, long_poll
from narrows.runtime.relay import RELAY_PATH
from narrows.runtime.service import Context, Service
from narrows_broker.accounts import Accounts
from narrows_broker.downlink import Downlinks
from narrows_broker.events import Events
from narrows_broker.greeting import LINK_PATH, PEER_LINK_PATH
from narrows_broker.link import allowed_route
from narrows_broker.memory import Memory
from narrows_broker.metrics import LinkMetrics, PeerMetrics
from narrows_broker.peer_dialling import PeerDialler, own_url
from narrows_broker.peer_links import PeerLinks
from narrows_broker.relay import Relay
from narrows_broker.tree import Tree
from narrows_broker.uplink import Dialler

_NAMES_REMEMBERED = 16_384


def create(context: Context) -> Service:
    settings = context.settings
    memory = Memory(context.folder)
    has_link_token = lru_cache(_NAMES_REMEMBERED)(context.keyring.has_link_token)
    tree = Tree(settings.site, memory, settings.max_children, has_link_token)
    events = Events(context.peers, memory)
    accounts = Accounts(context, tree, memory.state, events)
    uplink = accounts.uplink
    dialler = Dialler(context, tree, memory.state, uplink, events) if uplink else None
    context.metrics.register(LinkMetrics(tree, accounts, dialler))
    peers = PeerLinks(context, memory.state, accounts.peers)
    peer_dialler = PeerDialler(context, peers)
    context.metrics.register(PeerMetrics(peers))
    refusals = Counter(
        "narrows_link_refusals", "Links refused after their greeting.", registry=context.metrics
    )
    router = APIRouter(tags=["broker"])
    downlinks = Downlinks(context, tree, accounts, events, refusals)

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
            await long_poll(request, tree.worth_listing(after, wait_s))
        uplink = dialler.status() if dialler else None
        below = accounts.sites()
        return Sites(
            site=settings.site,
            sites=below,
            uplink=uplink,
            version=tree.version,
            disowned=list(tree.disowned),
        )

    @router.websocket(PEER_LINK_PATH, dependencies=needs("peer"))
    async def peer_link(websocket: WebSocket) -> None:
        await peers.serve(websocket)

    @router.get(PEERS_PATH, dependencies=needs("read"))
    async def linked_peers(
        request: Request,
        after: str | None = None,
        wait_s: Annotated[float, Query(ge=0, le=MAX_WAIT_S)] = 0,
    ) -> PeerList:
        """Links for gossip. With `after`, waits up to `wait_s` for another version."""
        if after is not None:
            await long_poll(request, peers.changed.until(lambda: peers.version != after, wait_s))
        return PeerList(
            url=own_url(settings),
            peers=peers.peers(),
            dials=list(peer_dialler.dials.values()),
            budget=peers.account.budget(),
            version=peers.version,
        )

    @router.put(DIALS_PATH, status_code=204, include_in_schema=False)
    async def dials(urls: list[str]) -> None:
        peer_dialler.want(urls)

    @router.post(SUPPOSED_BUDGET_PATH, include_in_schema=False)
    async def supposed_budget(policy: LinkPolicy) -> Budget:
        return uplink.budget_under(policy) if uplink else Budget()

    @router.post(RELAY_PATH, response_class=Response, include_in_schema=False)
    async def relay(
        request: Request,
        site: str,
        path: str,
        timeout_s: Annotated[float, Query(ge=0, allow_inf_nan=False)],
        payer: str | None = None,
    ) -> Response:
        if path == GOSSIP.path:
            return Relay(request, peers.link(site) or "It is not linked.", path, timeout_s, None)
        path, account = allowed_route(path, "parent").path, accounts.find(site)
        absent = account and account.why_stopped("control")
        link = tree.link(site) or absent or "It is not connected to this site."
        return Relay(request, link, path, timeout_s, payer)

    async def follow_tokens() -> None:
        def review_names() -> None:
            has_link_token.cache_clear()
            tree.note_change()

        await context.keyring.changed.until(review_names, None)

    @asynccontextmanager
    async def running() -> AsyncIterator[None]:
        loops = [memory.keep_saving(), accounts.keep_reviewing(), events.keep_writing()]
        loops += [follow_tokens(), peer_dialler.keep_dialling()]
        loops += [cache.follow() for cache in accounts.caches]
        loops += [dialler.keep_connected()] if dialler else []
        try:
            async with context.health.vital("broker", *loops):
                yield
        finally:
            await memory.close()

    return Service(router, running)
