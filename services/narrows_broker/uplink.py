"""The child's end of a link: dials the parent, and dials again for as long as the broker runs."""

import asyncio
import logging
import random
import ssl
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from http import HTTPStatus
from typing import Any, Literal
from urllib.parse import urlsplit

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import (
    ConnectionClosed,
    InvalidMessage,
    InvalidProxy,
    InvalidStatus,
    ProxyError,
    WebSocketException,
)

from narrows.model.link import MAX_MESSAGE_BYTES, Uplink
from narrows.runtime.service import Context
from narrows.runtime.settings import is_loopback
from narrows.runtime.tasks import background
from narrows.runtime.tls import trusting
from narrows_broker.forward import forward
from narrows_broker.greeting import (
    GREETING_TIMEOUT_S,
    LINK_PATH,
    PROTOCOL,
    Descendant,
    Hello,
    Refused,
    Subtree,
    Welcome,
    read_greeting,
)
from narrows_broker.link import Link
from narrows_broker.memory import State
from narrows_broker.tree import Tree
from narrows_broker.wire import LinkError, socket_bytes

log = logging.getLogger(__name__)

# A link that fails sooner than this does not end an outage, so flapping slows down too.
_STEADY_S = 10
_CLOSE_WITHIN_S = 1


def redial_delay_s(outage_s: float, refused: bool, jitter: float) -> float:
    """The wait grows with the outage so far. `jitter` is between 0 and 1.

    A refusal costs a whole handshake and needs an operator, so it backs off sooner.
    """
    longest_s = min(1 + outage_s / 4, 120) if refused else min(0.25 + outage_s / 40, 30)
    return longest_s * (1 + jitter) / 2


class Dialler:
    def __init__(self, context: Context, tree: Tree, state: State) -> None:
        self._settings = context.settings
        self._answer = partial(forward, context, "parent")
        self._health = context.health
        self._tree = tree
        self._identity = state.identity
        self._meter = state.uplink
        url = urlsplit(str(context.settings.parent))
        self._url = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path.rstrip('/')}"
        self._tls = trusting(self._settings.tls_ca) if url.scheme == "https" else None
        on_this_host = is_loopback(url.hostname or "")
        # True takes any proxy from the environment.
        self._proxy: str | Literal[True] | None = None if on_this_host else True
        if proxy := self._settings.parent_proxy:
            self._proxy = str(proxy)
        if self._settings.parent_token and not (self._tls or on_this_host):
            log.warning("The parent's URL is not https, so its token and all data travel in clear")
        self._parent: str | None = None
        self._connected_at: float | None = None
        self._greeted_at: datetime | None = None
        self._error: str | None = None

    def status(self) -> Uplink:
        return Uplink(
            url=self._url,
            parent=self._parent,
            connected=self._connected_at is not None,
            connected_at=None if self._connected_at is None else self._greeted_at,
            error=self._error,
            link_bytes=self._meter.link_bytes,
        )

    async def keep_connected(self) -> None:
        outage_began = time.monotonic()
        self._health.report("uplink", f"Connecting to {self._url}.", quietly=True)
        while True:
            try:
                failure = await self._connect_once()
            except LinkError as error:
                failure = error
            except Exception:
                # Nobody can reach in to restart a site that has stopped dialling.
                log.exception("Dialling failed")
                failure = LinkError("The broker failed. Its log has the cause.")
            if self._connected_at is not None:
                if time.monotonic() - self._connected_at > _STEADY_S:
                    outage_began = time.monotonic()
                self._connected_at = None
                self._tree.note_change()
            if str(failure) != self._error:
                self._error = str(failure)
                log.warning("No link to %s. %s", self._url, failure)
                self._health.report("uplink", f"No link to {self._url}. {failure}", quietly=True)
            outage_s = time.monotonic() - outage_began
            refused = isinstance(failure, Refused)
            await asyncio.sleep(redial_delay_s(outage_s, refused, random.random()))

    async def _connect_once(self) -> LinkError:
        """Raises why no link came about, or returns why it ended."""
        connection = await self._dial()
        try:
            socket, subtree = _Dialled(connection), self._tree.subtree()
            self._parent = await self._greet(socket, subtree)
            self._connected_at, self._error = time.monotonic(), None
            self._greeted_at = datetime.now(UTC)
            self._tree.note_change()
            self._health.report("uplink", None, quietly=True)
            log.info("Connected to site %r at %s", self._parent, self._url)
            link = Link("child", self._meter, self._answer)
            async with background(self._announce_changes(link, subtree)):
                await link.run(socket, self._settings.heartbeat_s)
            return LinkError(link.closed_because)
        except asyncio.CancelledError:
            # The broker is stopping, and its last answers may still be on their way.
            with suppress(TimeoutError):
                await asyncio.wait_for(connection.close(), _CLOSE_WITHIN_S)
            raise
        finally:
            # A closing handshake would only wait on a link that may be dead.
            connection.transport.abort()

    async def _dial(self) -> ClientConnection:
        meter = self._meter

        class Metered(ClientConnection):
            async def handshake(self, *arguments: Any, **options: Any) -> None:
                try:
                    await super().handshake(*arguments, **options)
                finally:
                    if self.request:
                        meter.count("child", "control", len(self.request.serialize()))
                    if self.response:
                        meter.count("parent", "control", len(self.response.serialize()))

        headers = {}
        if token := self._settings.parent_token:
            # The library sends each character as one byte, and the parent compares UTF-8.
            bearer = f"Bearer {token.get_secret_value()}"
            headers["Authorization"] = bearer.encode().decode("latin-1")
        try:
            return await connect(
                self._url.replace("http", "ws", 1) + LINK_PATH,
                additional_headers=headers,
                user_agent_header=None,
                compression=None,
                ping_interval=None,
                proxy=self._proxy,
                ssl=self._tls,
                open_timeout=GREETING_TIMEOUT_S,
                max_size=MAX_MESSAGE_BYTES,
                create_connection=Metered,
            )
        except InvalidStatus as error:
            raise _rejection(error.response.status_code) from error
        except ssl.SSLCertVerificationError as error:
            raise Refused(
                f"The parent's certificate is not trusted: {error.verify_message.rstrip('.')}. "
                "Check the URL's name, this site's clock, and tls_ca."
            ) from error
        except InvalidMessage as error:
            raise LinkError(
                "The parent hung up without an answer. If it has TLS, begin its URL with https://."
            ) from error
        except InvalidProxy as error:
            # Its own message would show the proxy's password.
            raise Refused(f"The proxy's URL is wrong: {error.msg}.") from None
        except ProxyError as error:
            raise LinkError(f"Cannot connect through the proxy: {error}.") from error
        except (OSError, ValueError, EOFError, ImportError, WebSocketException) as error:
            raise LinkError(f"Cannot connect: {str(error) or type(error).__name__}.") from error

    async def _greet(self, socket: "_Dialled", subtree: list[Descendant]) -> str:
        """Returns the parent's name."""
        hello = Hello.model_construct(
            protocol=PROTOCOL,
            site=self._settings.site,
            identity=self._identity,
            heartbeat_s=self._settings.heartbeat_s,
            sites=subtree,
        )
        greeting = hello.model_dump_json(exclude_defaults=True).encode()
        self._meter.count("child", "control", socket_bytes(len(greeting), "child"))
        try:
            async with asyncio.timeout(GREETING_TIMEOUT_S):
                await socket.send(greeting)
                answer = await socket.receive()
        except TimeoutError:
            raise LinkError(f"No greeting came within {GREETING_TIMEOUT_S} s.") from None
        self._meter.count("parent", "control", socket_bytes(len(answer), "parent"))
        welcome = read_greeting(Welcome, answer, "parent")
        if welcome.refused:
            raise Refused(f"The parent refused the link. {welcome.refused}")
        return welcome.site

    async def _announce_changes(self, link: Link, announced: list[Descendant]) -> None:
        while True:
            version = self._tree.version
            if (subtree := self._tree.subtree()) != announced:
                announced = subtree
                link.announce(Subtree.model_construct(subtree).model_dump_json().encode())
            await self._tree.changed_since(version, None)


class _Dialled:
    def __init__(self, connection: ClientConnection) -> None:
        self._connection = connection

    async def send(self, data: bytes) -> None:
        try:
            await self._connection.send(data)
        except ConnectionClosed as error:
            raise LinkError("The connection closed.") from error

    async def receive(self) -> bytes:
        try:
            return await self._connection.recv(decode=False)
        except ConnectionClosed as error:
            raise LinkError("The connection closed.") from error


def _rejection(status: int) -> LinkError:
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return Refused(
            f"The parent refused the token ({status}). Make one there with `narrows token create "
            "SITE --scope link`, and set parent_token to it."
        )
    if status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        return LinkError(f"The parent answered {status}. Its broker may be down.")
    return Refused(
        f"The parent answered {status} at {LINK_PATH}. Give --parent the base URL of a site that "
        "runs a broker, and let any proxy on the way pass WebSockets."
    )
