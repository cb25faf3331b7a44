"""Calls to this site's children, and word of when one comes or goes."""

from narrows.model.link import LinkRoute
from narrows.runtime.remote import Remote
from narrows.runtime.service import Context
from narrows.runtime.tasks import Signal

# State may take hours on a thin link, and a link that has died is noticed by its heartbeats.
_WITHIN_S = 86_400


class Children:
    def __init__(self, context: Context) -> None:
        self.version = 0
        self._remote, self._changed = Remote(context.peers), Signal()
        self._has_broker = context.peers.has("broker")
        self.max_bytes = int(context.settings.pipeline_memory_bytes)

    async def keep_watching(self) -> None:
        if self._has_broker:
            async for _ in self._remote.trees():
                self.version += 1
                self._changed.notify()

    async def changed(self, version: int, wait_s: float) -> None:
        await self._changed.until(lambda: self.version != version, wait_s)

    async def call(self, child: str, route: LinkRoute, body: bytes) -> tuple[bytes, int]:
        """The answer, and the bytes that it has put on the link."""
        async with self._remote.call(child, route, body, timeout_s=_WITHIN_S) as reply:
            return await reply.read(self.max_bytes), reply.link_bytes
