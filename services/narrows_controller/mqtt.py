"""Publishing to MQTT brokers at QoS 1.

Each connection has a thread of its own. The asyncio wrappers of paho connect in the event loop's
shared pool, where a few dead brokers would hold up the whole site, and ignore a refused PUBLISH.
"""

import asyncio
import math
import secrets
import socket
import struct
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from narrows.model.control import Mqtt
from narrows.model.errors import Unavailable
from narrows.runtime.outside import trusting_also

_KEEPALIVE_S = 30


class Brokers:
    """Actuators with the same broker and login share a connection, made when it is first needed."""

    def __init__(self, ca: Path | None) -> None:
        self._ca = ca
        self._connections: dict[object, _Connection] = {}

    async def publish(self, to: Mqtt, payload: bytes, expires_s: float | None) -> None:
        """One attempt. Raises Unavailable."""
        connection = self._connections.get(_login(to))
        if connection is None or connection.ended.done():
            connection = self._connections[_login(to)] = _Connection(to, self._ca)
        try:
            async with asyncio.timeout(to.timeout_s):
                await connection.publish(to, payload, expires_s)
        except TimeoutError:
            raise Unavailable(f"{connection.where} gave no answer in {to.timeout_s:g} s.") from None

    def keep(self, wanted: Iterable[Mqtt]) -> None:
        for login in self._connections.keys() - set(map(_login, wanted)):
            self._connections.pop(login).end("The connection was closed.")


def _login(to: Mqtt) -> object:
    return to.url.scheme, to.address, to.username, to.password, to.version


class _Connection:
    """Never dials twice, since paho would then send again what may have gone stale."""

    def __init__(self, to: Mqtt, ca: Path | None) -> None:
        self.where = "{}:{}".format(*to.address)
        self._loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[str] = self._loop.create_future()
        self._ready: asyncio.Future[str | None] = self._loop.create_future()
        self._acks: dict[int, asyncio.Future[str | None]] = {}
        self._is_dialled = False
        self._client = client = paho.Client(
            CallbackAPIVersion.VERSION2,
            f"narrows{secrets.token_hex(8)}",
            protocol=paho.MQTTv5 if to.version == 5 else paho.MQTTv311,
            reconnect_on_failure=False,
        )
        client.connect_timeout = to.timeout_s
        client.username_pw_set(to.username, to.password)
        client.on_connect = lambda _, __, ___, code, ____: self._tell(self._connected, code)
        client.on_publish = lambda _, __, mid, code, ___: self._tell(self._acked, mid, code)
        client.on_disconnect = lambda *_: self._tell(self.end, f"{self.where} hung up.")
        threading.Thread(target=self._dial, args=[to, ca], name="mqtt", daemon=True).start()

    async def publish(self, to: Mqtt, payload: bytes, expires_s: float | None) -> None:
        properties = None
        if expires_s is not None and to.version == 5 and not to.retain:
            properties = Properties(PacketTypes.PUBLISH)  # type: ignore[no-untyped-call]
            properties.MessageExpiryInterval = max(1, math.ceil(expires_s))
        await self._outcome(self._ready)
        mid = self._client.publish(to.topic, payload, 1, to.retain, properties).mid
        self._acks[mid] = self._loop.create_future()
        try:
            await self._outcome(self._acks[mid])
        finally:
            del self._acks[mid]

    def end(self, why: str) -> None:
        if not self.ended.done():
            self.ended.set_result(why)
        # The client closes its last sockets only when it is freed, which a cycle would put off.
        self._client.on_connect = self._client.on_publish = self._client.on_disconnect = None
        if self._is_dialled:
            self._is_dialled = False
            self._client.disconnect()

    async def _outcome(self, answer: asyncio.Future[str | None]) -> None:
        try:
            either: list[asyncio.Future[Any]] = [answer, self.ended]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            # Or the socket would go on trying to deliver what has been given up.
            if isinstance(live := self._client.socket(), socket.socket):
                with suppress(OSError):
                    live.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                    socket.socket.shutdown(live, socket.SHUT_RDWR)  # Beneath any TLS.
            self.end(f"{self.where} gave no answer in time.")
            raise
        if fault := answer.result() if answer.done() else self.ended.result():
            raise Unavailable(fault)

    def _dial(self, to: Mqtt, ca: Path | None) -> None:
        try:
            if to.url.scheme == "mqtts":
                self._client.tls_set_context(trusting_also(ca))
            self._client.connect(*to.address, keepalive=_KEEPALIVE_S)
        except (OSError, ValueError) as error:
            self._tell(self.end, f"Cannot reach {self.where}: {str(error).rstrip('.')}.")
        else:
            self._client.loop_start()
            self._tell(self._dialled)

    def _dialled(self) -> None:
        self._is_dialled = True
        if self.ended.done():
            self.end("")

    def _connected(self, code: ReasonCode) -> None:
        if code.is_failure:
            self.end(f"{self.where} refused the connection: {code}. Check the login and version.")
        elif not self._ready.done():
            self._ready.set_result(None)

    def _acked(self, mid: int, code: ReasonCode) -> None:
        if (ack := self._acks.get(mid)) and not ack.done():
            ack.set_result(f"{self.where} refused the topic: {code}." if code.is_failure else None)

    def _tell(self, callback: Any, *facts: object) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(callback, *facts)
