"""A TCP relay that counts bytes, carries them over two Lines, and fails on demand."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from narrows_loadgen.wan.clock import Clock
from narrows_loadgen.wan.line import Line

# What one connection may have on its way in one direction, as a TCP window would limit it.
_CHUNKS_IN_FLIGHT = 512

# Chunks with their times of arrival. An empty one is the end of the stream.
_Flight = asyncio.Queue[tuple[float, bytes]]


@dataclass
class Direction:
    line: Line
    passed: int = 0
    """The TCP payload passed on, over all connections."""
    stall_at: int | None = None


class Relay:
    """Give `accept` to `asyncio.start_server`. `up` leads to the target, and `down` back."""

    def __init__(
        self,
        target: tuple[str, int],
        up: Line,
        down: Line,
        clock: Clock,
        on_stall: Callable[[], None] = lambda: None,
    ) -> None:
        self.up = Direction(up)
        self.down = Direction(down)
        self.is_cut = False
        self._target = target
        self._clock = clock
        self._on_stall = on_stall
        self._strandings = 0
        self._silences: set[str] = set()
        self._changed = asyncio.Event()
        self._connections: set[asyncio.Task[None]] = set()

    @property
    def is_silent(self) -> bool:
        return bool(self._silences)

    @property
    def connections(self) -> int:
        return len(self._connections)

    def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if self.is_cut or self.is_silent:
            writer.transport.abort()
            return
        connection = asyncio.create_task(self._connect(reader, writer))
        self._connections.add(connection)
        connection.add_done_callback(self._connections.discard)

    async def cut(self) -> None:
        """Drop every connection, with what is on its way, and drop new ones until `mend`."""
        self.is_cut = True
        # Let a connection that has only just been accepted start, so that it can clean up.
        await asyncio.sleep(0)
        for connection in self._connections:
            connection.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    def mend(self) -> None:
        """End a cut or a stall. What a stall held back is delivered."""
        self.is_cut, self.up.stall_at = False, None
        self._changed.set()

    def stall_after(self, more_bytes: int) -> None:
        """Pass on exactly this many more upward bytes, then hold the rest and call `on_stall`."""
        self.up.stall_at = self.up.passed + more_bytes
        self._changed.set()

    def strand(self) -> None:
        """Present connections pass nothing more, not even their end, as after a NAT's restart."""
        self._strandings += 1

    def begin_silence(self, cause: str) -> None:
        """Hold everything back and tell neither end, until every cause has ended.

        New connections are dropped meanwhile.
        """
        self._silences.add(cause)

    def end_silence(self, cause: str) -> None:
        self._silences.discard(cause)
        self._changed.set()

    async def _connect(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Carry one connection until both ends have closed it, or one has failed."""
        writers = [writer]
        try:
            with suppress(OSError):
                answers, requests = await asyncio.open_connection(*self._target)
                writers.append(requests)
                await self._carry((self.up, reader, requests), (self.down, answers, writer))
        finally:
            for end in writers:
                (end.transport.abort if self.is_cut else end.close)()

    async def _carry(
        self, *ways: tuple[Direction, asyncio.StreamReader, asyncio.StreamWriter]
    ) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                for direction, source, sink in ways:
                    flight = _Flight(_CHUNKS_IN_FLIGHT if direction.line.delay_s else 1)
                    tasks.create_task(self._send(direction.line, source, flight))
                    tasks.create_task(self._deliver(direction, flight, sink))
        except* OSError:
            pass

    async def _send(self, line: Line, source: asyncio.StreamReader, flight: _Flight) -> None:
        while True:
            # A reset travels as a close does: after the bytes before it, and not in a silence.
            try:
                chunk = await source.read(line.chunk_bytes)
            except OSError:
                chunk = b""
            sent_at = line.send(len(chunk), self._clock.now())
            await flight.put((sent_at + line.delay_s, chunk))
            if not chunk:
                return
            # One chunk ahead, so that a late wake-up does not leave the line idle.
            await self._clock.sleep_until(sent_at - line.duration_s(len(chunk)))

    async def _deliver(
        self, direction: Direction, flight: _Flight, sink: asyncio.StreamWriter
    ) -> None:
        strandings = self._strandings
        while True:
            arrival, chunk = await flight.get()
            await self._clock.sleep_until(arrival)
            if strandings != self._strandings:
                continue
            if not chunk:
                await self._admit(direction, 0)
                sink.write_eof()
                return
            while chunk:
                size = await self._admit(direction, len(chunk))
                sink.write(chunk[:size])
                chunk = chunk[size:]
                await sink.drain()

    async def _admit(self, direction: Direction, size: int) -> int:
        """Wait until some of `size` bytes may pass, count those, and say how many."""
        while True:
            room = size if direction.stall_at is None else direction.stall_at - direction.passed
            if size and not room:
                self._on_stall()
            elif not self.is_silent:
                direction.passed += min(size, room)
                return min(size, room)
            self._changed.clear()
            await self._changed.wait()
