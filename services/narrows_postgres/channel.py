"""A client's socket, read and written a message at a time."""

import asyncio
import socket
import ssl
from collections.abc import Callable

from narrows_postgres.errors import Fatal, Refusal, State
from narrows_postgres.messages import Body

MAX_MESSAGE_BYTES = 512 * 1024
STALL_S = 60

_MAX_SKIPPED_BYTES = 2**30
_SEND_AT_BYTES = 64 * 1024


class TooLong(Refusal):
    """The message has been skipped."""

    def __init__(self, kind: bytes) -> None:
        remedy = "Send a shorter query, or fewer parameters."
        super().__init__(
            State.PAST_A_LIMIT, f"A message has over {MAX_MESSAGE_BYTES} bytes. {remedy}"
        )
        self.kind = kind


class Channel(asyncio.StreamReaderProtocol):
    def __init__(self, accepted: socket.socket) -> None:
        self.socket = accepted
        self._is_open = False
        self._reader = asyncio.StreamReader()
        super().__init__(self._reader)
        self.on_hang_up: Callable[[], object] = lambda: None
        self._unsent: list[bytes] = []
        self._unsent_bytes = 0

    async def open(self, tls: ssl.SSLContext | None) -> None:
        loop = asyncio.get_running_loop()
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        transport, _ = await loop.connect_accepted_socket(lambda: self, self.socket, ssl=tls)
        self._writer = asyncio.StreamWriter(transport, self, self._reader, loop)
        self._is_open = True

    def eof_received(self) -> bool:
        super().eof_received()
        return False

    def connection_lost(self, error: Exception | None) -> None:
        super().connection_lost(error)
        self.on_hang_up()

    async def read(self, size: int) -> bytes:
        return await self._reader.readexactly(size)

    async def receive(self, most: int = MAX_MESSAGE_BYTES) -> tuple[bytes, Body]:
        head = await self.read(5)
        kind, size = head[:1], int.from_bytes(head[1:]) - 4
        if not 0 <= size <= _MAX_SKIPPED_BYTES:
            raise Fatal(State.PROTOCOL_VIOLATION, "A message has an impossible length.")
        if size <= most:
            return kind, Body(await self.read(size))
        for start in range(0, size, most):
            await self.read(min(most, size - start))
        raise TooLong(kind)

    def send(self, *messages: bytes) -> None:
        self._unsent += messages
        self._unsent_bytes += sum(map(len, messages))

    async def flush(self, *, if_full: bool = False) -> None:
        """Raises OSError if the client has gone, or has stopped reading."""
        if if_full and self._unsent_bytes < _SEND_AT_BYTES:
            return
        if self._writer.is_closing():
            raise ConnectionResetError
        self._writer.write(b"".join(self._unsent))
        self._unsent, self._unsent_bytes = [], 0
        async with asyncio.timeout(STALL_S):
            await self._writer.drain()

    def close(self, last: bytes) -> None:
        """What the client has left unread is dropped."""
        if not self._is_open:
            self.socket.close()
            return
        if not self._writer.is_closing():
            self._writer.write(b"".join((*self._unsent, last)))
        if self._writer.transport.get_write_buffer_size():
            self._writer.transport.abort()
        else:
            self._writer.close()
