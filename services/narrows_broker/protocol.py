"""One end of a link, without I/O: what to send next, what each message means, and its cost."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, get_args

from h2.exceptions import H2Error

from narrows.algorithms.budget_rate import Bucket
from narrows.model.link import LinkRoute, Purpose
from narrows_broker.exchanges import FRAME_BYTES, Exchange, Exchanges
from narrows_broker.gate import Gate
from narrows_broker.meter import Meter
from narrows_broker.socket_count import estimated
from narrows_broker.window import RECEIPT_BYTES, Window
from narrows_broker.wire import OTHER_END, Codec, Kind, LinkError, Message, Role, socket_bytes

MISSED_HEARTBEATS = 3

_PRIORITY = {purpose: rank for rank, purpose in enumerate(get_args(Purpose))}
_MAX_URGENT_MESSAGES = 16_384
_WORTHWHILE_RATIO = 0.95
_MESSAGES_BETWEEN_TRIALS = 32
# Neither end knows what the other has on its way, so each keeps to a part of the room.
_ROOM_IN_FLIGHT = 0.25


class Outgoing(NamedTuple):
    data: bytes
    exchange: Exchange | None = None
    """The exchange whose outbox has just got shorter."""


class Incoming(NamedTuple):
    exchanges: list[Exchange]
    """Those that the message began or changed."""
    note: Message | None = None
    """The message itself, if it is for the broker."""


class LinkProtocol:
    """Any method may raise LinkError, and may leave something for `next_message` to give."""

    def __init__(self, role: Role, meter: Meter, gate: Gate | None = None) -> None:
        self._gate = gate or Gate()
        self._bucket = Bucket()
        self._role = role
        self._meter = meter
        self._codec = Codec()
        self._window = Window()
        self._unreceipted_bytes = 0
        self._silent_ticks = 0
        self._asking, self._answering = Exchanges(asking=True), Exchanges(asking=False)
        # Frames that h2 has already made. They must leave before it makes any more.
        self._urgent: deque[tuple[Message, Exchange | None]] = deque()
        # Exchanges with something to send, in the order of their turns.
        self._waiting: dict[Exchange, None] = {}
        self._flush(self._asking, "control")
        self._flush(self._answering, "control")

    def ask(self, route: LinkRoute, request_id: str | None = None) -> Exchange:
        """Begin a request. Its headers leave with the first of its body."""
        return Exchange(True, route.path, route.purpose, request_id)

    def write(self, exchange: Exchange, content: bytes | memoryview, end: bool) -> None:
        exchange.outbox += content
        exchange.outbox_ended = end
        if (exchange.outbox or end) and not exchange.failure:
            self._waiting.setdefault(exchange)

    def empty_inbox(self, exchange: Exchange) -> None:
        side = self._side(exchange)
        with _speaking_http2():
            side.empty_inbox(exchange)
        self._flush(side, exchange.purpose, exchange)

    def close(self, exchange: Exchange) -> None:
        """Let go of `exchange`. A whole response is still sent; anything less is reset."""
        if exchange.asking or not exchange.outbox_ended:
            side = self._side(exchange)
            self._waiting.pop(exchange, None)
            with _speaking_http2():
                side.drop(exchange)
            self._flush(side, exchange.purpose, exchange)

    def hold_back(self, exchange: Exchange, reason: str) -> None:
        """Fail `exchange`, and send no more of it."""
        side, exchange.failure = self._side(exchange), reason
        self._waiting.pop(exchange, None)
        with _speaking_http2():
            side.drop(exchange, held_back=True)
        self._flush(side, exchange.purpose, exchange)

    def tell(self, message: Message) -> None:
        """Send a message that belongs to no exchange, ahead of every body."""
        if len(self._urgent) >= _MAX_URGENT_MESSAGES:
            raise LinkError("The other end sends, but does not read.")
        self._urgent.append((message, None))

    def tick(self) -> None:
        """Call once per heartbeat. Counting ticks, not seconds, forgives a pause of this end."""
        self._silent_ticks += 1
        if self._silent_ticks > MISSED_HEARTBEATS:
            raise LinkError(f"The other end missed {MISSED_HEARTBEATS} heartbeats.")
        self.tell(Message(Kind.HEARTBEAT))

    def next_message(self, now: float) -> Outgoing | None:
        """The most pressing message that may leave now. It is metered as sent."""
        if self._urgent:
            message, owner = self._urgent.popleft()
            return Outgoing(self._encode(message, owner, True, now))
        with _speaking_http2():
            ready = (e for e in self._waiting if self._may_send(e) and not self._wait_s(e, now))
            exchange = min(ready, key=lambda each: _PRIORITY[each.purpose], default=None)
            if exchange is None:
                return None
            side = self._side(exchange)
            side.send(exchange)
        del self._waiting[exchange]
        if exchange.outbox:
            self._waiting[exchange] = None

        message = Message(self._kind(side), exchange.purpose, side.frames())
        data = self._encode(message, exchange, not exchange.skip_deflating, now)
        if exchange.skip_deflating:
            exchange.skip_deflating -= 1
        elif len(data) > _WORTHWHILE_RATIO * max(len(message.payload), FRAME_BYTES // 4):
            exchange.skip_deflating = _MESSAGES_BETWEEN_TRIALS
        return Outgoing(data, exchange)

    def pause_s(self, now: float) -> float | None:
        """How long until the rate limit lets a message leave, if nothing else holds it."""
        with _speaking_http2():
            ready = filter(self._may_send, self._waiting)
            return min((self._wait_s(exchange, now) for exchange in ready), default=None)

    def receive(self, data: bytes, now: float) -> Incoming:
        self._silent_ticks = 0
        message = self._codec.decode(data)
        cost = socket_bytes(len(data), OTHER_END[self._role])
        self._meter.count(OTHER_END[self._role], message.purpose, cost)
        if message.kind in (Kind.REQUEST, Kind.RESPONSE):
            receipts = self._give_receipts(message.purpose, len(data))
            changed = self._receive_frames(message, cost + receipts)
            self._gate.count(cost, changed[0] if changed else None)
            return Incoming(changed)
        self._gate.count(cost, None)
        match message.kind:
            case Kind.PROBE:
                self.tell(Message(Kind.HEARTBEAT))
            case Kind.RECEIPT:
                self._window.received_receipt(now)
            case Kind.SITES | Kind.NOTICE | Kind.STANDING:
                return Incoming([], message)
        return Incoming([])

    def _receive_frames(self, message: Message, cost: int) -> list[Exchange]:
        side = self._answering if message.kind == Kind.REQUEST else self._asking
        with _speaking_http2():
            changed = side.receive(message.payload)
        if frames := side.frames():
            self.tell(Message(self._kind(side), message.purpose, frames))
        for exchange in changed:
            exchange.link_bytes += cost // len(changed)
            if exchange.failure:
                self._waiting.pop(exchange, None)
        return changed

    def _give_receipts(self, purpose: Purpose, size: int) -> int:
        """Returns what the receipts cost."""
        due, self._unreceipted_bytes = divmod(self._unreceipted_bytes + size, RECEIPT_BYTES)
        for _ in range(due):
            self.tell(Message(Kind.RECEIPT, purpose))
        return due * socket_bytes(1, self._role)

    def _may_send(self, exchange: Exchange) -> bool:
        if not exchange.outbox:
            return True
        limit = self._gate.room(exchange) * _ROOM_IN_FLIGHT
        fits = self._window.is_open(limit) if _is_bulk(exchange) else self._window.is_within(limit)
        return fits and self._side(exchange).credit(exchange) > 0

    def _wait_s(self, exchange: Exchange, now: float) -> float:
        rate = self._gate.bytes_per_s
        if not (rate and exchange.outbox):
            return 0
        return self._bucket.wait_s(_is_bulk(exchange), rate, now)

    def _encode(self, message: Message, owner: Exchange | None, deflate: bool, now: float) -> bytes:
        data = self._codec.encode(message, deflate)
        cost = socket_bytes(len(data), self._role)
        self._meter.count(self._role, message.purpose, cost)
        self._gate.count(cost, owner)
        if rate := self._gate.bytes_per_s:
            self._bucket.take(estimated(cost), rate, now)
        if owner:
            owner.link_bytes += cost
        if message.kind in (Kind.REQUEST, Kind.RESPONSE):
            self._window.sent(len(data), now)
        return data

    def _flush(self, side: Exchanges, purpose: Purpose, owner: Exchange | None = None) -> None:
        if frames := side.frames():
            self._urgent.append((Message(self._kind(side), purpose, frames), owner))

    def _side(self, exchange: Exchange) -> Exchanges:
        return self._asking if exchange.asking else self._answering

    def _kind(self, side: Exchanges) -> Kind:
        return Kind.REQUEST if side is self._asking else Kind.RESPONSE


def _is_bulk(exchange: Exchange) -> bool:
    """Any large body is bulk too, or small ones would queue behind it."""
    return exchange.purpose == "replication" or exchange.body_bytes_sent >= FRAME_BYTES


@contextmanager
def _speaking_http2() -> Iterator[None]:
    try:
        yield
    except (H2Error, KeyError) as error:  # h2 has no handler for some frames that it can parse.
        raise LinkError(f"HTTP/2 failed on the link: {error!r}.") from error
