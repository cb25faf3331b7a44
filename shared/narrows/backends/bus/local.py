"""The embedded bus, which joins the services of one process."""

import asyncio
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

from narrows.backends.bus import Record, Subscription, Topic, check_sizes

MAX_QUEUED_RECORDS = 10_000
MAX_QUEUED_BYTES = 16 * 2**20


class _Queue:
    """What one subscriber has yet to read. Past either limit, it drops the oldest."""

    def __init__(self) -> None:
        self._records: deque[Record] = deque()
        self._bytes = 0
        self._filled = asyncio.Event()

    def add(self, record: Record) -> None:
        self._records.append(record)
        self._bytes += record.size
        while len(self._records) > MAX_QUEUED_RECORDS or self._bytes > MAX_QUEUED_BYTES:
            self._bytes -= self._records.popleft().size
        self._filled.set()

    async def read(self, wait_s: float) -> list[Record]:
        with suppress(TimeoutError):
            async with asyncio.timeout(wait_s):
                await self._filled.wait()
        records = list(self._records)
        self._records.clear()
        self._bytes = 0
        self._filled.clear()
        return records


class LocalBus:
    def __init__(self) -> None:
        self._queues: defaultdict[Topic, set[_Queue]] = defaultdict(set)

    async def publish(self, topic: Topic, records: Sequence[Record]) -> None:
        check_sizes(records)
        for queue in self._queues[topic]:
            for record in records:
                queue.add(record)

    @asynccontextmanager
    async def subscribe(self, topic: Topic) -> AsyncIterator[Subscription]:
        queue = _Queue()
        self._queues[topic].add(queue)
        try:
            yield queue
        finally:
            self._queues[topic].remove(queue)

    async def check(self) -> None:
        pass

    async def close(self) -> None:
        pass
