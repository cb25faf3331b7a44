"""Opens a WebSocket to the parent, and says in an operator's words why that failed."""

import logging
import ssl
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

from narrows.model.link import MAX_MESSAGE_BYTES
from narrows.runtime.settings import Settings, is_loopback
from narrows.runtime.tls import trusting
from narrows_broker.greeting import GREETING_TIMEOUT_S, LINK_PATH, Refused
from narrows_broker.meter import Meter
from narrows_broker.socket_count import FAILED_DIAL_BYTES, HANDSHAKE_BYTES
from narrows_broker.uplink_account import UplinkAccount
from narrows_broker.wire import LinkError

log = logging.getLogger(__name__)


class Parent:
    def __init__(self, settings: Settings, meter: Meter, account: UplinkAccount) -> None:
        self._settings = settings
        self._meter = meter
        self._account = account
        url = urlsplit(str(settings.parent))
        self.url = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path.rstrip('/')}"
        self._tls = trusting(self._settings.tls_ca) if url.scheme == "https" else None
        on_this_host = is_loopback(url.hostname or "")
        # True takes any proxy from the environment.
        self._proxy: str | Literal[True] | None = None if on_this_host else True
        if proxy := self._settings.parent_proxy:
            self._proxy = str(proxy)
        if self._settings.parent_token and not (self._tls or on_this_host):
            log.warning("The parent's URL is not https, so its token and all data travel in clear")

    async def dial(self) -> ClientConnection:
        """The account watches the socket from here on. Raises LinkError."""
        try:
            return await self._connect()
        except LinkError as error:
            if not self._account.unwatch():
                in_tls = isinstance(error.__cause__, ssl.SSLError)
                self._account.charge(FAILED_DIAL_BYTES + in_tls * HANDSHAKE_BYTES)
            raise

    async def _connect(self) -> ClientConnection:
        meter, account = self._meter, self._account

        class Metered(ClientConnection):
            async def handshake(self, *arguments: Any, **options: Any) -> None:
                if not self.transport.is_closing():
                    account.watch(self.transport.get_extra_info("socket").fileno())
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
                self.url.replace("http", "ws", 1) + LINK_PATH,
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


def _rejection(status: int) -> LinkError:
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return Refused(
            f"The parent refused the token ({status}). If this site has joined, run `narrows "
            "invite SITE --take-over` there, and join again with its code. Otherwise make a token "
            "there with `narrows token create SITE --scope link`, and set parent_token to it."
        )
    if status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        return LinkError(f"The parent answered {status}. Its broker may be down.")
    return Refused(
        f"The parent answered {status} at {LINK_PATH}. Give --parent the base URL of a site that "
        "runs a broker, and let any proxy on the way pass WebSockets."
    )
