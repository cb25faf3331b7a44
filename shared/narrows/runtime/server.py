"""Serves an app on a socket, and stops it promptly and quietly."""

import asyncio
import logging
import signal
import socket
import ssl
from types import FrameType

import uvicorn
from fastapi import FastAPI

from narrows.model.errors import NarrowsError
from narrows.model.link import MAX_MESSAGE_BYTES
from narrows.runtime.drain import Drain
from narrows.runtime.tasks import race

log = logging.getLogger(__name__)

_CLOSE_WITHIN_S = 1
# httpx reuses a connection for 5 s. If it were closed then too, a request could cross the close.
_IDLE_CONNECTION_S = 30


class Server(uvicorn.Server):
    def __init__(self, app: FastAPI, tls: ssl.SSLContext | None = None) -> None:
        options = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            server_header=False,
            ssl_context_factory=(lambda *_: tls) if tls else None,
            timeout_graceful_shutdown=_CLOSE_WITHIN_S,
            timeout_keep_alive=_IDLE_CONNECTION_S,
            ws_max_size=MAX_MESSAGE_BYTES,
            # The link compresses and keeps itself alive, so that it can meter both.
            ws_per_message_deflate=False,
            ws_ping_interval=None,
        )
        super().__init__(options)
        self._drain: Drain = app.state.drain
        self._impatient = False
        self.signalled = False

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """A stop that was asked for is a success, where uvicorn would die of the signal."""
        self._impatient = self.signalled and sig == signal.SIGINT
        self.signalled = self.should_exit = True

    def stop(self) -> None:
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """The drain comes first, since uvicorn begins by closing the links that queries need."""
        log.info("Stopping")
        draining = asyncio.create_task(self._drain.run())
        await race(draining, asyncio.create_task(self._second_interrupt()))
        if draining.cancelled() or not draining.result():
            log.warning("Some requests have not finished, and are cut short")
        await super().shutdown(sockets)

    async def _second_interrupt(self) -> None:
        while not self._impatient:  # noqa: ASYNC110 (a signal handler cannot set an event)
            await asyncio.sleep(0.1)


def listen(host: str, port: int, *, setting: str = "--listen") -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise NarrowsError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Give another {setting}."
        ) from error
    # Accepted sockets inherit this. Without it, a small message can wait 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
