"""A TCP proxy to put between a site and its parent: it counts bytes, and fails on demand."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, Protocol, Self, TypeVar
from urllib.parse import urlsplit

from narrows_loadgen.ports import HOST

T = TypeVar("T")

_CHUNK_BYTES = 64 * 1024


class Target(Protocol):
    def url_of(self, service: str) -> str: ...


class Wire:
    """Listens at `url` from the moment it is made, and forwards to a site's broker or to a URL.

    `up` counts the TCP payload passed on to the target, and `down` that passed back.
    """

    def __init__(self, target: Target | str) -> None:
        self.target_url = target if isinstance(target, str) else target.url_of("broker")
        self.up = 0
        self.down = 0
        self.stalled = threading.Event()
        self._is_cut = False
        self._stall_at: int | None = None
        self._limit_changed = asyncio.Event()
        self._connections: set[asyncio.Task[None]] = set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="wire", daemon=True)
        self._thread.start()
        self._server = self._run(asyncio.start_server(self._accept, HOST, 0))
        self.url = f"http://{HOST}:{self._server.sockets[0].getsockname()[1]}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def passable(self) -> bool:
        return not (self._is_cut or self.stalled.is_set() or self._loop.is_closed())

    def cut(self) -> None:
        """Drop every connection, with what a stall holds back, and drop new ones until `mend`."""
        self._run(self._cut())

    def mend(self) -> None:
        """End a cut or a stall. What a stall held back is delivered."""
        self._run(self._limit(None))

    def stall_after(self, more_bytes: int) -> None:
        """Pass on exactly this many more upward bytes, then hold the rest and set `stalled`."""
        self._run(self._limit(more_bytes))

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

    async def _cut(self) -> None:
        self._is_cut = True
        # Let a connection that has only just been accepted start, so that it can clean up.
        await asyncio.sleep(0)
        for connection in self._connections:
            connection.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    async def _limit(self, more_bytes: int | None) -> None:
        if more_bytes is None:
            self._is_cut, self._stall_at = False, None
        else:
            self._stall_at = self.up + more_bytes
        self.stalled.clear()
        self._limit_changed.set()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if self._is_cut:
            writer.transport.abort()
            return
        connection = asyncio.create_task(self._connect(reader, writer))
        self._connections.add(connection)
        connection.add_done_callback(self._connections.discard)

    async def _connect(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Carry one connection until either end closes it."""
        target = urlsplit(self.target_url)
        writers, pumps = [writer], []
        try:
            with suppress(OSError):
                answers, requests = await asyncio.open_connection(target.hostname, target.port)
                writers.append(requests)
                pumps.append(asyncio.create_task(_pump(reader, requests, self._admit_up)))
                pumps.append(asyncio.create_task(_pump(answers, writer, self._admit_down)))
                await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for pump in pumps:
                pump.cancel()
            for end in writers:
                (end.transport.abort if self._is_cut else end.close)()
            await asyncio.gather(*pumps, return_exceptions=True)

    async def _admit_up(self, size: int) -> int:
        while self._stall_at is not None and self.up >= self._stall_at:
            self.stalled.set()
            self._limit_changed.clear()
            await self._limit_changed.wait()
        if self._stall_at is not None:
            size = min(size, self._stall_at - self.up)
        self.up += size
        return size

    async def _admit_down(self, size: int) -> int:
        self.down += size
        return size


async def _pump(
    source: asyncio.StreamReader,
    sink: asyncio.StreamWriter,
    admit: Callable[[int], Coroutine[Any, Any, int]],
) -> None:
    while chunk := await source.read(_CHUNK_BYTES):
        while chunk:
            size = await admit(len(chunk))
            sink.write(chunk[:size])
            chunk = chunk[size:]
            await sink.drain()
