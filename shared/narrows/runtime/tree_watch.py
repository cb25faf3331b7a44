"""One long poll of the sites below, for all in a process who follow them."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable

from narrows.model.errors import Unavailable
from narrows.model.link import Sites

_RETRY_S = 0.5

Poll = Callable[[str | None], Awaitable[Sites]]
"""Gives the sites once their version differs from this one, or raises Unavailable."""


class TreeWatch:
    """It has no task of its own: the first follower to want a newer tree polls for all."""

    def __init__(self) -> None:
        self._tree: Sites | None = None
        self._version: str | None = None
        self._gaps = 0
        self._turn = asyncio.Lock()

    async def follow(self, poll: Poll) -> AsyncIterator[tuple[Sites, bool]]:
        """Each tree, which must not be changed, and whether the broker was away before it."""
        seen, gaps = None, 0
        while True:
            if self._tree is seen:
                # The lock is fair, so all who wait for this tree pass before the next poll begins.
                async with self._turn:
                    if self._tree is seen:
                        await self._renew(poll)
            seen, after_a_gap, gaps = self._tree, gaps != self._gaps, self._gaps
            assert seen is not None
            yield seen, after_a_gap

    async def _renew(self, poll: Poll) -> None:
        while True:
            try:
                self._tree = await poll(self._version)
            except Unavailable:
                self._version = None
                await asyncio.sleep(_RETRY_S)
            else:
                self._gaps += self._version is None
                self._version = self._tree.version
                return
