"""A relay in a thread of its own, for blocking code to put between a site and its parent."""

import asyncio
import math
import threading
from collections.abc import Coroutine
from typing import Any, Protocol, Self, TypeVar
from urllib.parse import urlsplit

from narrows_loadgen.ports import HOST
from narrows_loadgen.wan.clock import Clock
from narrows_loadgen.wan.line import Line
from narrows_loadgen.wan.relay import Relay

T = TypeVar("T")


class Target(Protocol):
    def url_of(self, service: str) -> str: ...


class Wire:
    """Listens at `url` from the moment it is made, and forwards to a site's broker or to a URL.

    `up` counts the TCP payload passed on to the target, and `down` that passed back.
    """

    def __init__(
        self, target: Target | str, bits_per_s: float = math.inf, round_trip_s: float = 0
    ) -> None:
        self.target_url = target if isinstance(target, str) else target.url_of("broker")
        self.stalled = threading.Event()
        parts = urlsplit(self.target_url)
        address = (parts.hostname or HOST, parts.port or 80)
        up, down = (Line(bits_per_s, round_trip_s / 2) for _ in range(2))
        self._relay = Relay(address, up, down, Clock(), on_stall=self.stalled.set)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="wire", daemon=True)
        self._thread.start()
        self._server = self._run(asyncio.start_server(self._relay.accept, HOST, 0))
        self.url = f"http://{HOST}:{self._server.sockets[0].getsockname()[1]}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def up(self) -> int:
        return self._relay.up.passed

    @property
    def down(self) -> int:
        return self._relay.down.passed

    @property
    def passable(self) -> bool:
        return not (self._relay.is_cut or self.stalled.is_set() or self._loop.is_closed())

    def cut(self) -> None:
        """Drop every connection, with what a stall holds back, and drop new ones until `mend`."""
        self._run(self._relay.cut())

    def mend(self) -> None:
        """End a cut or a stall. What a stall held back is delivered."""
        self._run(self._mend())

    def strand(self) -> None:
        """Leave present connections half open. New ones work."""
        self._loop.call_soon_threadsafe(self._relay.strand)

    def reshape(self, bits_per_s: float = math.inf, round_trip_s: float = 0) -> None:
        """Change its speed, for present connections too."""
        for way in (self._relay.up, self._relay.down):
            self._loop.call_soon_threadsafe(way.line.reshape, bits_per_s, round_trip_s / 2)

    def stall_after(self, more_bytes: int) -> None:
        """Pass on exactly this many more upward bytes, then hold the rest and set `stalled`."""
        self._run(self._stall_after(more_bytes))

    def close(self) -> None:
        if self._loop.is_closed():
            return
        self._loop.call_soon_threadsafe(self._server.close)
        self.cut()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _mend(self) -> None:
        self.stalled.clear()
        self._relay.mend()

    async def _stall_after(self, more_bytes: int) -> None:
        self.stalled.clear()
        self._relay.stall_after(more_bytes)
