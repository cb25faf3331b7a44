"""Takes bundles to linked peers, with one call at a time to each."""

import asyncio
import logging
from collections.abc import Mapping

from prometheus_client import Counter

from narrows.model.errors import BadInput, NarrowsError
from narrows.model.link import GOSSIP
from narrows.runtime.http import read_json
from narrows.runtime.remote import Remote
from narrows.runtime.service import Context
from narrows_gossip.node import Node
from narrows_gossip.wire import MAX_BUNDLE_BYTES, Bundle

log = logging.getLogger(__name__)

_WITHIN_S = 120


class Courier:
    """What does not arrive is not its concern, since the state machines send it again."""

    def __init__(self, context: Context, node: Node) -> None:
        self._remote, self._node = Remote(context.peers), node
        self._waiting: dict[str, Bundle] = {}
        self._calls: dict[str, asyncio.Task[None]] = {}
        self._refusals: dict[str, str] = {}
        self._counted = Counter(
            "narrows_gossip_calls", "Calls to peers.", ["outcome"], registry=context.metrics
        )
        for outcome in "answered", "refused", "failed":
            self._counted.labels(outcome)

    @property
    def fault(self) -> str | None:
        heard = self._node.versioned.heard
        self._refusals = {peer: why for peer, why in self._refusals.items() if peer in heard}
        return next(
            (f"Gossip with {p!r} is refused. {why}" for p, why in self._refusals.items()), None
        )

    def post(self, bundles: Mapping[str, Bundle]) -> None:
        for peer, bundle in bundles.items():
            self._waiting.setdefault(peer, Bundle(sender=bundle.sender)).add(bundle)
            if peer not in self._calls:
                self._calls[peer] = asyncio.create_task(self._deliver(peer))

    async def answer(self, content: bytes) -> bytes:
        """A peer's call. Raises BadInput."""
        bundle = await asyncio.to_thread(read_json, Bundle, content)
        following = self._node.receive(bundle)
        answer = following.pop(bundle.sender, Bundle(sender=self._node.site))
        self.post(following)
        return await asyncio.to_thread(answer.written)

    async def close(self) -> None:
        for call in (calls := list(self._calls.values())):
            call.cancel()
        await asyncio.gather(*calls, return_exceptions=True)

    async def _deliver(self, peer: str) -> None:
        try:
            while bundle := self._waiting.pop(peer, None):
                self._counted.labels(await self._call(peer, bundle)).inc()
        finally:
            del self._calls[peer]

    async def _call(self, peer: str, bundle: Bundle) -> str:
        try:
            content = await asyncio.to_thread(bundle.written)
            async with self._remote.call(peer, GOSSIP, content, timeout_s=_WITHIN_S) as reply:
                content = await reply.read(MAX_BUNDLE_BYTES)
            answer = await asyncio.to_thread(read_json, Bundle, content)
        except NarrowsError as error:
            log.debug("Gossip with %r has failed. %s", peer, error)
            if not isinstance(error, BadInput):
                return "failed"
            self._refusals[peer] = error.detail
            return "refused"
        self._refusals.pop(peer, None)
        answer.sender = peer
        self.post(self._node.receive(answer))
        return "answered"
