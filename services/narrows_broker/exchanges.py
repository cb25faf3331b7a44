"""The requests and responses on one HTTP/2 connection. No I/O happens here."""

from dataclasses import dataclass, field

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.settings import SettingCodes, Settings
from hpack import HeaderTuple, NeverIndexedHeaderTuple

from narrows.model.link import LINK_ROUTES, Purpose
from narrows.runtime import request_ids
from narrows_broker.wire import LinkError

MAX_STREAMS = 128
STREAM_WINDOW_BYTES = 2**20
FRAME_BYTES = 16 * 1024

# Streams bound the memory. The connection's window is kept out of the way, or one stalled reader
# would stop every other stream.
_CONNECTION_WINDOW_BYTES = 2**30
_HELD_BACK = ErrorCodes.ENHANCE_YOUR_CALM
_REQUEST_ID = request_ids.HEADER.encode()


@dataclass(eq=False)
class Exchange:
    """One request and its response, as one end sees them."""

    asking: bool
    path: str
    purpose: Purpose
    request_id: str | None = None
    stream_id: int = 0
    """Zero until the request's headers leave."""
    payer: str | None = None
    """The token whose share pays. Only the end that asks knows it."""
    status: int = 0
    failure: str | None = None
    link_bytes: int = 0

    inbox: bytearray = field(default_factory=bytearray)
    inbox_ended: bool = False
    read_since_update: int = 0

    outbox: bytearray = field(default_factory=bytearray)
    outbox_ended: bool = False
    headers_sent: bool = False
    end_sent: bool = False
    body_bytes_sent: int = 0
    skip_deflating: int = 0
    """How many more messages go as they are, because the last one tried did not shrink."""


class _Connection(H2Connection):
    # The default would have each link remember 10 MB of finished streams.
    MAX_CLOSED_STREAMS = 4096


class Exchanges:
    """One end of a connection. Send what `frames` gives after each call, in order."""

    def __init__(self, asking: bool) -> None:
        self._open: dict[int, Exchange] = {}
        # Validation would insist on `:authority`, which says nothing on a link.
        config = H2Configuration(
            client_side=asking, validate_inbound_headers=False, validate_outbound_headers=False
        )
        self._h2 = _Connection(config)
        limits = {
            SettingCodes.MAX_CONCURRENT_STREAMS: MAX_STREAMS,
            SettingCodes.INITIAL_WINDOW_SIZE: STREAM_WINDOW_BYTES,
        }
        self._h2.local_settings = Settings(client=asking, initial_values=limits)
        self._h2.initiate_connection()
        self._widen_connection_window()

    def frames(self) -> bytes:
        return self._h2.data_to_send()

    def receive(self, frames: bytes) -> list[Exchange]:
        """The exchanges that `frames` began or changed."""
        changed = [self._handle(event) for event in self._h2.receive_data(frames)]
        self._widen_connection_window()
        return [exchange for exchange in dict.fromkeys(changed) if exchange]

    def credit(self, exchange: Exchange) -> int:
        """How much of the body the other end will take in the next frame."""
        if not exchange.stream_id:
            return min(FRAME_BYTES, self._h2.outbound_flow_control_window)
        return max(0, min(FRAME_BYTES, self._h2.local_flow_control_window(exchange.stream_id)))

    def send(self, exchange: Exchange) -> None:
        """Frame the headers if they are still due, and the next piece of the body."""
        if not exchange.headers_sent:
            self._send_headers(exchange)
        piece = bytes(exchange.outbox[: self.credit(exchange)])
        del exchange.outbox[: len(piece)]
        exchange.body_bytes_sent += len(piece)
        exchange.end_sent = exchange.outbox_ended and not exchange.outbox
        self._h2.send_data(exchange.stream_id, piece, end_stream=exchange.end_sent)
        if exchange.end_sent and not exchange.asking:
            del self._open[exchange.stream_id]

    def empty_inbox(self, exchange: Exchange) -> None:
        """Discard what has been read, and let the other end send as much again."""
        exchange.read_since_update += len(exchange.inbox)
        exchange.inbox.clear()
        expects_more = exchange.stream_id in self._open and not exchange.inbox_ended
        if expects_more and exchange.read_since_update >= STREAM_WINDOW_BYTES // 4:
            self._h2.increment_flow_control_window(exchange.read_since_update, exchange.stream_id)
            exchange.read_since_update = 0

    def drop(self, exchange: Exchange, *, held_back: bool = False) -> None:
        """Forget `exchange`, and reset its stream if it is unfinished."""
        finished = exchange.end_sent and exchange.inbox_ended
        if self._open.pop(exchange.stream_id, None) and not finished:
            code = ErrorCodes.CANCEL if exchange.asking else ErrorCodes.INTERNAL_ERROR
            self._h2.reset_stream(exchange.stream_id, _HELD_BACK if held_back else code)

    def _send_headers(self, exchange: Exchange) -> None:
        if exchange.asking:
            exchange.stream_id = self._h2.get_next_available_stream_id()
            self._open[exchange.stream_id] = exchange
            headers: list[tuple[str, str] | HeaderTuple] = [
                (":method", "POST"),
                (":scheme", "http"),
                (":path", exchange.path),
            ]
            if exchange.request_id:
                # It never comes again, and would push out of the table the headers that do.
                headers.append(NeverIndexedHeaderTuple(_REQUEST_ID, exchange.request_id.encode()))
        else:
            headers = [(":status", str(exchange.status))]
        self._h2.send_headers(exchange.stream_id, headers)
        exchange.headers_sent = True

    def _handle(self, event: events.Event) -> Exchange | None:
        if isinstance(event, events.ConnectionTerminated):
            raise LinkError("The other end closed an HTTP/2 connection.")
        if isinstance(event, events.RequestReceived):
            headers = dict(event.headers)
            path = headers.get(b":path", b"").decode(errors="replace")
            purpose = route.purpose if (route := LINK_ROUTES.get(path)) else "control"
            request_id = request_ids.accepted(headers.get(_REQUEST_ID, b""))
            self._open[event.stream_id] = Exchange(
                False, path, purpose, request_id, event.stream_id
            )
        exchange = self._open.get(getattr(event, "stream_id", 0))
        if exchange is None:
            return None
        match event:
            case events.ResponseReceived():
                exchange.status = _status(dict(event.headers).get(b":status", b""))
            case events.DataReceived():
                if exchange.asking and not exchange.status:
                    raise LinkError("A response's body came before its status.")
                exchange.inbox += event.data
                exchange.read_since_update += event.flow_controlled_length - len(event.data)
            case events.StreamEnded():
                exchange.inbox_ended = True
            case events.StreamReset() if event.error_code == _HELD_BACK:
                del self._open[exchange.stream_id]
                exchange.failure = (
                    "The budget or the hours of its link hold this call back. See `narrows status`."
                )
            case events.StreamReset():
                del self._open[exchange.stream_id]
                exchange.failure = (
                    "Its broker cannot reach the service that answers, or lost it."
                    if exchange.asking
                    else "The caller gave up."
                )
        return exchange

    def _widen_connection_window(self) -> None:
        if self._h2.inbound_flow_control_window < _CONNECTION_WINDOW_BYTES // 2:
            self._h2.increment_flow_control_window(_CONNECTION_WINDOW_BYTES)


def _status(text: bytes) -> int:
    if not (len(text) == 3 and text.isdigit() and int(text) >= 200):
        raise LinkError(f"A response has the status {text[:20]!r}.")
    return int(text)
