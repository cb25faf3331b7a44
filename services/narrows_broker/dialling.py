"""Opens a WebSocket to another site, and says in an operator's words why that failed."""

import asyncio
import logging
import ssl
from collections.abc import Callable
from functools import lru_cache
from http import HTTPStatus
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

from pydantic import SecretStr
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import (
    ConnectionClosed,
    InvalidMessage,
    InvalidProxy,
    InvalidStatus,
    ProxyError,
    WebSocketException,
)

from narrows.model.link import MAX_MESSAGE_BYTES
from narrows.runtime.settings import is_loopback
from narrows_broker.greeting import (
    GREETING_TIMEOUT_S,
    LINK_PATH,
    PEER_LINK_PATH,
    Hello,
    Refused,
    Welcome,
    read_greeting,
    written,
)
from narrows_broker.meter import Meter
from narrows_broker.wire import LinkError, socket_bytes

log = logging.getLogger(__name__)


class Whom(NamedTuple):
    noun: Literal["parent", "peer"]
    path: str
    token_remedy: str


PARENT = Whom(
    "parent",
    LINK_PATH,
    "If this site has joined, run `narrows invite SITE --take-over` there, and join again with its "
    "code. Otherwise make a token there with `narrows token create SITE --scope link`, and set "
    "parent_token to it.",
)
PEER = Whom("peer", PEER_LINK_PATH, "Give both sites the same peer_token.")


def base_url(given: str) -> str:
    """Without any password."""
    url = urlsplit(given)
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path.rstrip('/')}"


@lru_cache(1024)
def _warn_of_clear_text(noun: str, url: str) -> None:
    log.warning(
        "The %s's URL, %s, is not https, so its token and all data travel in clear", noun, url
    )


class Target:
    def __init__(
        self,
        whom: Whom,
        url: str,
        token: SecretStr | None,
        trusted: ssl.SSLContext,
        proxy: str | None = None,
    ) -> None:
        self.url, self._whom, self._token = base_url(url), whom, token
        self._tls = trusted if url.startswith("https:") else None
        on_this_host = is_loopback(urlsplit(url).hostname or "")
        # True takes any proxy from the environment.
        self._proxy: str | Literal[True] | None = proxy or (None if on_this_host else True)
        if token and not (self._tls or on_this_host):
            _warn_of_clear_text(whom.noun, self.url)

    async def dial(
        self, meter: Meter, watch: Callable[[int], None] = lambda _: None
    ) -> ClientConnection:
        """`watch` is given the socket's descriptor, once it is open. Raises LinkError."""
        noun = self._whom.noun

        class Metered(ClientConnection):
            async def handshake(self, *arguments: Any, **options: Any) -> None:
                if not self.transport.is_closing():
                    watch(self.transport.get_extra_info("socket").fileno())
                try:
                    await super().handshake(*arguments, **options)
                finally:
                    if self.request:
                        meter.count("child", "control", len(self.request.serialize()))
                    if self.response:
                        meter.count("parent", "control", len(self.response.serialize()))

        headers = {}
        if token := self._token:
            # The library sends each character as one byte, and the other end compares UTF-8.
            bearer = f"Bearer {token.get_secret_value()}"
            headers["Authorization"] = bearer.encode().decode("latin-1")
        try:
            return await connect(
                self.url.replace("http", "ws", 1) + self._whom.path,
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
            raise _rejection(self._whom, error.response.status_code) from error
        except ssl.SSLCertVerificationError as error:
            raise Refused(
                f"The {noun}'s certificate is not trusted: {error.verify_message.rstrip('.')}. "
                "Check the URL's name, this site's clock, and tls_ca."
            ) from error
        except InvalidMessage as error:
            raise LinkError(
                f"The {noun} hung up without an answer. If it has TLS, begin its URL with https://."
            ) from error
        except InvalidProxy as error:
            # Its own message would show the proxy's password.
            raise Refused(f"The proxy's URL is wrong: {error.msg}.") from None
        except ProxyError as error:
            raise LinkError(f"Cannot connect through the proxy: {error}.") from error
        except (OSError, ValueError, EOFError, ImportError, WebSocketException) as error:
            raise LinkError(f"Cannot connect: {str(error) or type(error).__name__}.") from error


class Dialled:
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


async def exchange_greetings(socket: Dialled, hello: Hello, meter: Meter, whom: Whom) -> Welcome:
    greeting = written(hello)
    meter.count("child", "control", socket_bytes(len(greeting), "child"))
    try:
        async with asyncio.timeout(GREETING_TIMEOUT_S):
            await socket.send(greeting)
            answer = await socket.receive()
    except TimeoutError:
        raise LinkError(f"No greeting came within {GREETING_TIMEOUT_S} s.") from None
    meter.count("parent", "control", socket_bytes(len(answer), "parent"))
    return read_greeting(Welcome, answer, whom.noun)


def _rejection(whom: Whom, status: int) -> LinkError:
    noun = whom.noun
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return Refused(f"The {noun} refused the token ({status}). {whom.token_remedy}")
    if status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        return LinkError(f"The {noun} answered {status}. Its broker may be down.")
    return Refused(
        f"The {noun} answered {status} at {whom.path}. Give --{noun} the base URL of a site that "
        "runs a broker, and let any proxy on the way pass WebSockets."
    )
