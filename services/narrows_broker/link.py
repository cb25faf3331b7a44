"""A live link: moves the protocol's messages over a socket, and lets tasks wait on its calls."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Protocol

from narrows.model.errors import Forbidden, Unavailable
from narrows.model.link import LINK_ROUTES, Asker, LinkRoute
from narrows.runtime import request_ids
from narrows.runtime.tasks import Signal, background
from narrows_broker.exchanges import FRAME_BYTES, MAX_STREAMS, Exchange
from narrows_broker.gate import Gate
from narrows_broker.meter import Meter
from narrows_broker.protocol import LinkProtocol
from narrows_broker.wire import Kind, LinkError, Message, Role

log = logging.getLogger(__name__)

_OUTBOX_BYTES = 8 * FRAME_BYTES

Answer = Callable[["Call"], Coroutine[Any, Any, None]]


class Socket(Protocol):
    """A WebSocket. Both methods raise LinkError once it has closed."""

    async def send(self, data: bytes) -> None: ...

    async def receive(self) -> bytes: ...


def allowed_route(path: str, asker: Asker) -> LinkRoute:
    """Raises Forbidden unless `asker` may ask for `path` over a link."""
    route = LINK_ROUTES.get(path)
    if route is None or route.asked_by != asker:
        raise Forbidden(
            f"A {asker} may not ask for {path[:100]!r} over a link. "
            "If its version is the later one, upgrade the other site."
        )
    return route


class Link:
    """One connection between two brokers. Each request that arrives runs `answer` as a task."""

    def __init__(
        self,
        role: Role,
        meter: Meter,
        answer: Answer,
        gate: Gate | None = None,
        asker: Asker | None = None,
    ) -> None:
        """`asker` is what this end asks as, if not by its role."""
        self.closed_because: str | None = None
        self._asker: Asker = asker or role
        self._meter = meter
        self._answer = answer
        self._gate = gate or Gate()
        self._protocol = LinkProtocol(role, meter, self._gate)
        self._calls: dict[Exchange, Call] = {}
        self._handlers: dict[Exchange, asyncio.Task[None]] = {}
        self._sendable = asyncio.Event()
        self._closed = asyncio.Event()
        self._messages_heard = 0
        self._liveness = Signal()

    @property
    def open_calls(self) -> int:
        return len(self._calls)

    async def run(
        self,
        socket: Socket,
        heartbeat_s: float,
        on_note: Callable[[Message], None] = lambda _: None,
    ) -> None:
        """Carry calls until the link fails or is closed. `closed_because` then says why."""
        try:
            async with background(
                self._or_close(self._send_all, socket),
                self._or_close(self._receive_all, socket, on_note),
                self._or_close(self._beat, heartbeat_s),
            ):
                await self._closed.wait()
        finally:
            self.close("The broker is stopping.")
            await asyncio.gather(*self._handlers.values(), return_exceptions=True)

    def close(self, reason: str) -> None:
        """Fail every call and cancel every handler. Only the first reason is kept."""
        if self.closed_because:
            return
        self.closed_because = reason
        self._closed.set()
        self._liveness.notify()
        for exchange in self._calls:
            exchange.failure = exchange.failure or f"The link was lost. {reason}"
            self._wake(exchange)

    @contextmanager
    def call(self, path: str, payer: str | None = None) -> Iterator["Call"]:
        """Ask the other end. Leaving the block before the answer is whole cancels its handler."""
        route = allowed_route(path, self._asker)
        exchange = self._protocol.ask(route, request_ids.current())
        exchange.payer = payer
        if refusal := self._gate.refusal(exchange):
            raise Unavailable(refusal)
        if self.closed_because:
            raise Unavailable(f"The link was lost. {self.closed_because}")
        if len(self._calls) - len(self._handlers) >= MAX_STREAMS:
            raise Unavailable(f"Its link already carries {MAX_STREAMS} calls. Try again shortly.")
        self._calls[exchange] = Call(self, exchange)
        try:
            yield self._calls[exchange]
        finally:
            self._release(exchange)

    def tell(self, kind: Kind, payload: bytes = b"") -> None:
        with self.driving() as protocol:
            protocol.tell(Message(kind, payload=payload))

    def enforce(self) -> None:
        """End each call that the gate now refuses."""
        self._gate.review()
        with self.driving() as protocol:
            for exchange in self._calls:
                if not exchange.failure and (refusal := self._gate.refusal(exchange)):
                    protocol.hold_back(exchange, refusal)
                    self._wake(exchange)

    async def answers_within(self, wait_s: float) -> bool:
        """Whether the other end shows life when asked to."""
        heard = self._messages_heard
        self.tell(Kind.PROBE)
        await self._liveness.until(
            lambda: self._messages_heard > heard or self.closed_because, wait_s
        )
        return self._messages_heard > heard and not self.closed_because

    @contextmanager
    def driving(self) -> Iterator[LinkProtocol]:
        """Use the protocol, then send what that gives rise to. A LinkError closes the link."""
        try:
            yield self._protocol
        except LinkError as error:
            self.close(str(error))
        self._sendable.set()

    async def _or_close(self, loop: Callable[..., Awaitable[None]], *arguments: object) -> None:
        try:
            await loop(*arguments)
        except LinkError as error:
            self.close(str(error))
        except Exception:
            log.exception("A link failed")
            self.close("The broker failed. Its log has the cause.")

    async def _send_all(self, socket: Socket) -> None:
        while True:
            while outgoing := self._protocol.next_message(time.monotonic()):
                if outgoing.exchange:
                    self._wake(outgoing.exchange)
                await socket.send(outgoing.data)
                self.enforce()
            self._sendable.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(self._protocol.pause_s(time.monotonic())):
                    await self._sendable.wait()

    async def _receive_all(self, socket: Socket, on_note: Callable[[Message], None]) -> None:
        while True:
            data = await socket.receive()
            if self.closed_because:
                return
            incoming = self._protocol.receive(data, time.monotonic())
            self._meter.heard()
            self._messages_heard += 1
            self._liveness.notify()
            for exchange in incoming.exchanges:
                if not (exchange.asking or exchange.outbox_ended or exchange in self._calls):
                    self._start_handler(exchange)
                self._wake(exchange)
            if incoming.note:
                on_note(incoming.note)
            self.enforce()

    async def _beat(self, heartbeat_s: float) -> None:
        while True:
            await asyncio.sleep(heartbeat_s)
            self._protocol.tick()
            self._sendable.set()

    def _start_handler(self, exchange: Exchange) -> None:
        def finished(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (error := task.exception()):
                log.error("Answering %r failed", exchange.path, exc_info=error)
            del self._handlers[exchange]
            self._release(exchange)

        self._calls[exchange] = Call(self, exchange)
        self._handlers[exchange] = asyncio.create_task(self._answer(self._calls[exchange]))
        self._handlers[exchange].add_done_callback(finished)

    def _release(self, exchange: Exchange) -> None:
        del self._calls[exchange]
        with self.driving() as protocol:
            protocol.close(exchange)

    def _wake(self, exchange: Exchange) -> None:
        if call := self._calls.get(exchange):
            call.changed.notify()
        handler = self._handlers.get(exchange)
        if handler and exchange.failure and not handler.cancelling():
            handler.cancel()


class Call:
    """An exchange that a task can wait on. Methods raise Unavailable once it has failed."""

    def __init__(self, link: Link, exchange: Exchange) -> None:
        self.exchange = exchange
        self.changed = Signal()
        self._link = link

    async def write(self, content: bytes, end: bool = False) -> None:
        """Send more of the body, waiting while the link or the reader is behind.

        Once a request has been answered, the rest of it is dropped.
        """
        exchange, rest = self.exchange, memoryview(content)

        def answered() -> bool:
            return exchange.asking and exchange.status > 0

        while not exchange.outbox_ended:
            await self._until(lambda: len(exchange.outbox) < _OUTBOX_BYTES or answered())
            if answered():
                return
            piece, rest = rest[:_OUTBOX_BYTES], rest[_OUTBOX_BYTES:]
            with self._link.driving() as protocol:
                protocol.write(exchange, piece, end and not rest)
            if not rest:
                return

    async def sent(self) -> None:
        """Wait until the end of the body has left for the socket."""
        await self._until(lambda: self.exchange.end_sent)

    async def status(self) -> int:
        await self._until(lambda: self.exchange.status)
        return self.exchange.status

    async def chunks(self) -> AsyncIterator[bytes]:
        """The other end's body. What arrived before a failure is still given."""
        exchange = self.exchange
        while exchange.inbox or not exchange.inbox_ended:
            await self._until(lambda: exchange.inbox or exchange.inbox_ended)
            if content := bytes(exchange.inbox):
                with self._link.driving() as protocol:
                    protocol.empty_inbox(exchange)
                yield content

    async def _until(self, condition: Callable[[], object]) -> None:
        await self.changed.until(lambda: condition() or self.exchange.failure, None)
        if not condition():
            raise Unavailable(str(self.exchange.failure))
