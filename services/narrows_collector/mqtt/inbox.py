"""Messages between a connection's thread, which puts them, and the event loop, which takes them."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from narrows_collector.payloads.messages import BATCH_BYTES, BATCH_MESSAGES, Letter, oversize

MAX_BYTES = 32 * 2**20

_OVERHEAD_BYTES = 300
_LULL_S, _MOST_LULLS = 0.005, 20


class Delivery(NamedTuple):
    topic: str
    payload: bytes
    arrival_us: int
    """Never that of the one before it."""
    packet: int | None
    """The id to acknowledge. None at QoS 0."""
    retained: bool
    refusal: Letter | None = None
    """In place of the payload."""
    is_resent: bool = False

    @property
    def size(self) -> int:
        kept = self.refusal.content if self.refusal else self.payload
        return len(kept) + len(self.topic) + _OVERHEAD_BYTES


class Inbox:
    """Each count of bytes has one writer, so it needs no lock."""

    def __init__(self, wake_reader: Callable[[], None], on_full: Callable[[], None]) -> None:
        """`on_full` is called on the event loop, and not again until it has been emptied."""
        self.received = 0
        self.has_had_qos_0 = False
        self._wake_reader, self._on_full = wake_reader, on_full
        self._loop = asyncio.get_running_loop()
        self._deliveries: deque[Delivery] = deque()
        self._bytes_in = self._bytes_out = self._last_us = 0
        self._is_closed = self._is_awaited = self._was_full = False
        self._arrived = asyncio.Event()

    @property
    def has_room(self) -> bool:
        return self._bytes_in - self._bytes_out < MAX_BYTES and not self._is_closed

    def put(
        self, topic: str, payload: bytes, packet: int | None, *, retained: bool, is_resent: bool
    ) -> None:
        now_us = time.time_ns() // 1000
        # A clock that is set back by more than a second is believed.
        self._last_us = now_us = (
            self._last_us + 1 if 0 <= self._last_us - now_us < 10**6 else now_us
        )
        refusal = oversize(topic, payload, topic)
        kept = b"" if refusal else payload
        delivery = Delivery(topic, kept, now_us, packet, retained, refusal, is_resent)
        self._bytes_in += delivery.size
        self._deliveries.append(delivery)
        self.received += 1
        self.has_had_qos_0 |= packet is None
        with suppress(RuntimeError):  # The loop has closed.
            if self._bytes_in - self._bytes_out >= MAX_BYTES and not self._was_full:
                self._was_full = True
                self._loop.call_soon_threadsafe(self._on_full)
            if self._is_awaited:
                self._is_awaited = False
                self._loop.call_soon_threadsafe(self._arrived.set)

    def close(self) -> None:
        self._is_closed = True
        self._arrived.set()

    async def take(self) -> list[Delivery]:
        """The next batch, once the flow pauses. Empty when it is closed and has no more."""
        while True:
            self._arrived.clear()
            self._is_awaited = True
            if self._deliveries or self._is_closed:
                break
            self._was_full = False
            await self._arrived.wait()
        for _ in range(_MOST_LULLS):
            if (count := len(self._deliveries)) >= BATCH_MESSAGES or self._is_closed:
                break
            await asyncio.sleep(_LULL_S)
            if len(self._deliveries) == count:
                break
        batch: list[Delivery] = []
        size = 0
        while self._deliveries and len(batch) < BATCH_MESSAGES and size < BATCH_BYTES:
            batch.append(self._deliveries.popleft())
            size += batch[-1].size
        self._bytes_out += size
        self._wake_reader()
        return batch
