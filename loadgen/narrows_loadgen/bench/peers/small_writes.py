"""Writes of one row each, over many connections."""

import asyncio
import time
from collections.abc import Iterator
from dataclasses import dataclass

import httptools
import uvloop

from narrows.model.errors import NarrowsError
from narrows_loadgen.bench.peers.engines.base import Engine
from narrows_loadgen.bench.peers.ingest import check_holds
from narrows_loadgen.bench.peers.workload import MACHINES, SINGLES, single_lines
from narrows_loadgen.plant import START_S

CONNECTIONS = 64

_PATIENCE_S = 600


@dataclass(frozen=True)
class SmallWrites:
    writes: int
    writes_per_s: int


class _Writer(asyncio.Protocol):
    """Sends the next request when one is answered. httpx would take more CPU than the server."""

    def __init__(self, requests: Iterator[bytes]) -> None:
        self.done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._requests = requests
        self._parser = httptools.HttpResponseParser(self)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, uvloop.loop.TCPTransport)  # type: ignore[attr-defined]
        self._write = transport.write

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def connection_lost(self, error: Exception | None) -> None:
        self._fail("The connection was closed")

    def on_message_complete(self) -> None:
        if (status := self._parser.get_status_code()) != 204:
            self._fail(f"A write gave {status}")
        else:
            self.send()

    def send(self) -> None:
        if request := next(self._requests, None):
            self._write(request)
        else:
            self.done.set_result(None)

    def _fail(self, what: str) -> None:
        if not self.done.done():
            self.done.set_exception(NarrowsError(f"{what} during the one-row writes."))


def measure(engine: Engine, rows: int) -> SmallWrites:
    """The first second's rows make the series, and are not timed."""
    lines, url = single_lines(MACHINES + rows), engine.http.base_url
    engine.http.post(engine.write_path, content=b"\n".join(lines[:MACHINES])).raise_for_status()
    head = f"POST {engine.write_path} HTTP/1.1\r\nhost: {url.netloc.decode()}\r\n".encode()
    requests = [b"%bcontent-length: %d\r\n\r\n%b" % (head, len(one), one) for one in lines]
    seconds = uvloop.run(_send(url.host, url.port or 80, iter(requests[MACHINES:])))
    engine.flush()
    check_holds(engine, SINGLES, len(lines), START_S + len(lines))
    return SmallWrites(writes := len(lines) - MACHINES, round(writes / seconds))


async def _send(host: str, port: int, requests: Iterator[bytes]) -> float:
    connect = asyncio.get_running_loop().create_connection
    links = [await connect(lambda: _Writer(requests), host, port) for _ in range(CONNECTIONS)]
    try:
        started = time.monotonic()
        for _, writer in links:
            writer.send()
        await asyncio.wait_for(asyncio.gather(*(one.done for _, one in links)), _PATIENCE_S)
        return time.monotonic() - started
    finally:
        for transport, _ in links:
            transport.close()
