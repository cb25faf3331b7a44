"""One connection to a broker, on a thread of its own, which alone touches the client.

paho's own loop cannot stop reading when the inbox is full, and its asyncio wrappers would parse
every packet on the site's event loop.
"""

import asyncio
import select
import socket
import ssl
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties, VariableByteIntegers
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from narrows.model.errors import BadInput, NarrowsError, Unavailable
from narrows.model.subscriptions import SESSION_S, Address
from narrows_collector.logins import Login
from narrows_collector.mqtt.inbox import Inbox

_KEEPALIVE_S, _CONNECT_S, _CLOSE_S = 15, 10, 2
# Unacknowledged messages wait here, and not in the broker's queue, which is often shorter.
_WINDOW = 20_000
_PACKETS_A_TURN = 200
_TAKEN_OVER = 0x8E
_BUSY = ("Server unavailable", "Server busy")


class Publication(NamedTuple):
    topic: str
    payload: bytes
    qos: int = 0
    retain: bool = False


@dataclass(frozen=True)
class Dial:
    address: Address
    version: int
    login: Login
    tls: ssl.SSLContext | None
    client_id: str
    persistent: bool
    """Otherwise any earlier session is ended."""
    will: Publication | None = None


class _Client(paho.Client):
    def _handle_publish(self) -> MQTTErrorCode:
        """Drops a message's properties unread.

        paho hangs up on some that brokers pass on, and the message would then come for ever.
        """
        if self.protocol == paho.MQTTv5:
            packet, has_id = self._in_packet["packet"], bool(self._in_packet["command"] & 0b110)
            at = 2 + int.from_bytes(packet[:2]) + 2 * has_id
            if (start := packet[at : at + 4]) and start[0]:
                length, width = VariableByteIntegers.decode(start)  # type: ignore[no-untyped-call]
                packet[at : at + width + length] = b"\0"
        return super()._handle_publish()


class Connection:
    """Never dials twice. Its methods return at once, and are carried out in order."""

    def __init__(self, dial: Dial, on_full: Callable[[], None] = lambda: None) -> None:
        self.inbox = Inbox(self._wake, on_full)
        self.fault: NarrowsError | None = None
        self._dial, self._where = dial, dial.address.place
        self._loop = asyncio.get_running_loop()
        self._session: asyncio.Future[bool | None] = self._loop.create_future()
        self._ended = asyncio.Event()
        self._orders: deque[Callable[[], object]] = deque()
        self._closing_at: float | None = None
        self._bell, self._ear = socket.socketpair()
        self._bell.setblocking(False)
        self._client = _Client(
            CallbackAPIVersion.VERSION2,
            dial.client_id,
            clean_session=None if dial.version == 5 else not dial.persistent,
            protocol=paho.MQTTv5 if dial.version == 5 else paho.MQTTv311,
            reconnect_on_failure=False,
            manual_ack=True,
        )
        threading.Thread(target=self._serve, name="mqtt", daemon=True).start()

    @property
    def has_ended(self) -> bool:
        return self._ended.is_set()

    async def opened(self) -> bool:
        """Whether the broker still had the session."""
        await asyncio.wait([self._session], timeout=2 * _CONNECT_S)
        if not self._session.done() or (present := self._session.result()) is None:
            raise self.fault or Unavailable(f"{self._where} does not answer as an MQTT broker.")
        return present

    def subscribe(self, filters: Sequence[str], then: Callable[[list[ReasonCode]], None]) -> None:
        """`then` gets the broker's verdict on each, on the event loop."""
        options = SubscribeOptions(1, retainHandling=SubscribeOptions.RETAIN_SEND_IF_NEW_SUB)
        wanted: Any = [(each, options if self._dial.version == 5 else 1) for each in filters]
        self._client.on_subscribe = lambda _, __, ___, codes, ____: self._tell(then, codes)
        self._order(lambda: self._client.subscribe(wanted))

    def unsubscribe(self, filters: list[str]) -> None:
        self._order(lambda: self._client.unsubscribe(filters))

    def publish(self, publication: Publication) -> None:
        self._order(lambda: self._client.publish(*publication))

    def acknowledge(self, ids: Sequence[int]) -> None:
        self._order(lambda: [self._client.ack(each, 1) for each in ids])

    def fail(self, error: NarrowsError) -> None:
        """Reads no more. What is in the inbox can still be taken and acknowledged."""
        self.fault = self.fault or error
        self.inbox.close()

    async def close(self) -> None:
        if self._closing_at is None:
            self.inbox.close()
            self._order(self._client.disconnect)
            self._closing_at = time.monotonic() + _CLOSE_S
        with suppress(TimeoutError):
            await asyncio.wait_for(self._ended.wait(), _CLOSE_S)

    def _order(self, order: Callable[[], object]) -> None:
        self._orders.append(order)
        self._wake()

    def _wake(self) -> None:
        with suppress(OSError):
            self._bell.send(b"!")

    def _serve(self) -> None:
        try:
            self._connect()
            self._exchange()
        except (OSError, ValueError) as error:
            self._failed(Unavailable(f"Cannot reach {self._where}: {str(error).rstrip('.')}."))
        finally:
            hint = "" if self._session.done() else " Check its port, its TLS and `version`."
            self._failed(Unavailable(f"{self._where} hung up or fell silent.{hint}"))
            if live := self._client.socket():
                live.close()
            self._tell(self._finish)

    def _connect(self) -> None:
        client, dial = self._client, self._dial
        client.on_connect, client.on_disconnect = self._connected, self._disconnected
        client.on_message = self._received
        client.connect_timeout = _CONNECT_S
        client.username_pw_set(dial.login.username, dial.login.secret)
        if dial.tls:
            client.tls_set_context(dial.tls)
        if dial.will:
            client.will_set(*dial.will)
        options: dict[str, Any] = {}
        if dial.version == 5:
            wishes = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            wishes.SessionExpiryInterval = SESSION_S if dial.persistent else 0
            wishes.ReceiveMaximum = _WINDOW
            options = {"clean_start": not dial.persistent, "properties": wishes}
        client.connect(dial.address.host, dial.address.port, _KEEPALIVE_S, **options)
        if isinstance(live := client.socket(), socket.socket):
            # A broker with a small window sends no more until the acknowledgements are in.
            live.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def _exchange(self) -> None:
        client, poll = self._client, select.poll()
        poll.register(self._ear, select.POLLIN)
        while (live := client.socket()) and time.monotonic() < (self._closing_at or float("inf")):
            reading = self.inbox.has_room
            is_decrypted = reading and isinstance(live, ssl.SSLSocket) and live.pending()
            poll.register(live, select.POLLIN * reading | select.POLLOUT * client.want_write())
            events = dict(poll.poll(0 if is_decrypted else 1000))
            if self._ear.fileno() in events:
                self._ear.recv(4096)
            if is_decrypted or events.get(live.fileno(), 0) & ~select.POLLOUT:
                self._read()
            while self._orders:
                self._orders.popleft()()
            client.loop_write()
            client.loop_misc()

    def _read(self) -> None:
        for _ in range(_PACKETS_A_TURN):
            before = self.inbox.received
            self._client.loop_read()
            if self.inbox.received == before or not self.inbox.has_room:
                return

    def _received(self, _: object, __: object, message: paho.MQTTMessage) -> None:
        try:
            topic = message.topic
        except UnicodeDecodeError:
            topic = "\ufffd"
        packet = message.mid if message.qos else None
        is_old = message.retain and not message.dup
        self.inbox.put(
            topic, bytes(message.payload), packet, retained=is_old, is_resent=message.dup
        )

    def _connected(
        self, _: object, __: object, flags: paho.ConnectFlags, code: ReasonCode, ___: object
    ) -> None:
        if not code.is_failure:
            self._tell(self._settle, flags.session_present)
        elif str(code) in _BUSY:
            self._failed(Unavailable(f"{self._where} refused the connection: {code}."))
        else:
            remedy = "Check its login in collector_logins, and `version`."
            self._failed(BadInput(f"{self._where} refused the connection: {code}. {remedy}"))

    def _disconnected(
        self, _: object, __: object, flags: paho.DisconnectFlags, code: ReasonCode, ___: object
    ) -> None:
        if flags.is_disconnect_packet_from_server:
            twin = " Another site has this one's name." if code.value == _TAKEN_OVER else ""
            self._failed(Unavailable(f"{self._where} ended the connection: {code}.{twin}"))

    def _failed(self, error: NarrowsError) -> None:
        self._tell(self.fail, error)

    def _settle(self, present: bool | None) -> None:
        if not self._session.done():
            self._session.set_result(present)

    def _finish(self) -> None:
        self._settle(None)
        self._ended.set()
        self._bell.close()
        self._ear.close()
        self._orders.clear()

    def _tell(self, callback: Callable[..., None], *facts: object) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(callback, *facts)
