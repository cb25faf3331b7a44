"""The epochs: each tells the node of the broker's links, and the broker of the node's wishes."""

import asyncio
from collections.abc import Collection
from contextlib import suppress

from narrows.model.errors import NarrowsError
from narrows.model.link import DIALS_PATH, PEERS_PATH, PeerList
from narrows.model.names import fold
from narrows.runtime.service import Context
from narrows.runtime.tasks import Signal
from narrows_gossip.courier import Courier
from narrows_gossip.node import Node

_WATCH_S, _RETRY_S, _WITHIN_S = 300, 0.5, 5


class Rounds:
    def __init__(self, context: Context, node: Node, courier: Courier) -> None:
        self.ticked = Signal()
        self._context, self._node, self._courier = context, node, courier
        self._links: PeerList | None = None
        self._wanted: Collection[str] = ()

    async def keep_ticking(self) -> None:
        node = self._node
        while True:
            links = self._links or PeerList(url=node.versioned.url)
            node.versioned.url = links.url
            self._courier.post(node.tick({fold(one.name) for one in links.peers if one.connected}))
            self._wanted = node.dials()
            self.ticked.notify()
            await asyncio.sleep(self._context.settings.gossip_interval_s)

    async def keep_watching(self) -> None:
        peers = self._context.peers
        while peers.has("broker"):
            query = {"after": self._links.version, "wait_s": _WATCH_S} if self._links else {}
            try:
                self._links = await peers.fetch(
                    "broker", PEERS_PATH, PeerList, params=query, within_s=_WATCH_S + _WITHIN_S
                )
            except NarrowsError:
                self._links = None
                await asyncio.sleep(_RETRY_S)

    async def keep_asking(self) -> None:
        """A broker that has restarted has forgotten what to dial."""
        while True:
            await self.ticked.until(self._is_misdialled, None)
            with suppress(NarrowsError):
                await self._context.peers.request(
                    "broker", DIALS_PATH, method="PUT", json=list(self._wanted), within_s=_WITHIN_S
                )
            await asyncio.sleep(self._context.settings.gossip_interval_s)

    def _is_misdialled(self) -> bool:
        if not self._links:
            return False
        named = {one.url for one in self._links.dials if one.named}
        return {one.url for one in self._links.dials} != named.union(self._wanted)
