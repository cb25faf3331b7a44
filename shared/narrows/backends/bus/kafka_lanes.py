"""Topics of one partition that carry bytes to another program and back, read by their offsets."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any, Self, TypeVar

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from narrows.backends.bus.kafka_loop import ClientLoop
from narrows.model.errors import Unavailable

T = TypeVar("T")

MAX_RECORD_BYTES = 2**24

_DEADLINE_S = 30
# Only size ends a record's life, so a reader may be away for as long as its writer is silent.
_CONFIG = {
    "cleanup.policy": "delete",
    "retention.ms": "-1",
    "retention.bytes": str(2**30),
    "segment.bytes": str(64 * 2**20),
    "max.message.bytes": str(MAX_RECORD_BYTES),
}


class Lanes:
    """A lane's name follows the site's prefix. After any Unavailable, make new ones."""

    def __init__(
        self,
        prefix: str,
        options: Mapping[str, Any],
        explain: Callable[[Exception, str, str | None], str],
    ) -> None:
        self._prefix, self._explain = prefix, explain
        self._options = {**options, "request_timeout_ms": _DEADLINE_S * 1000 // 2}
        self._loops: dict[object, ClientLoop] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for loop in self._loops.values():
            loop.end("Its clients of Kafka have been closed.")

    def topic(self, lane: str) -> str:
        return f"{self._prefix}.{lane}"

    async def exist(self, lanes: Sequence[str]) -> bool:
        """Asking for a missing topic by name could have Kafka create it."""
        known = await self._call(self._admin, lanes[0], lambda admin: admin.list_topics())
        return set(map(self.topic, lanes)) <= set(known)

    async def create(self, lanes: Sequence[str]) -> None:
        async def work(admin: Any) -> None:
            new = [NewTopic(self.topic(lane), 1, -1, {}, _CONFIG) for lane in lanes]
            for _, code, message in (await admin.create_topics(new)).topic_errors:
                if code and code != errors.TopicAlreadyExistsError.errno:
                    raise errors.for_code(code)(message)
            missing = set(map(self.topic, lanes))
            while missing:
                await asyncio.sleep(0.1)
                missing -= set(await admin.list_topics())

        await self._call(self._admin, lanes[0], work)

    async def delete(self, lanes: Sequence[str]) -> None:
        async def work(admin: Any) -> None:
            answer = await admin.delete_topics(list(map(self.topic, lanes)))
            for _, code in answer.topic_error_codes:
                if code and code != errors.UnknownTopicOrPartitionError.errno:
                    raise errors.for_code(code)

        await self._call(self._admin, lanes[0], work)

    async def bounds(self, lane: str) -> range:
        """The offsets that it holds."""
        part = TopicPartition(self.topic(lane), 0)

        async def work(consumer: Any) -> range:
            first, end = (
                await consumer.beginning_offsets([part]),
                await consumer.end_offsets([part]),
            )
            return range(first[part], end[part])

        return await self._call(self._looker, lane, work)

    async def write(self, lane: str, values: Sequence[bytes]) -> None:
        async def work(value: bytes, producer: Any) -> None:
            await producer.send_and_wait(self.topic(lane), value, partition=0)

        for value in values:
            await self._call(self._producer, lane, partial(work, value))

    async def follow(self, lane: str, offset: int) -> AsyncIterator[tuple[list[int], list[bytes]]]:
        """Offsets and values, of committed transactions only. Call it once."""
        part = TopicPartition(self.topic(lane), 0)

        async def seek(consumer: Any) -> None:
            consumer.assign([part])
            consumer.seek(part, offset)

        await self._call(self._reader, lane, seek)
        while True:
            found = await self._call(self._reader, lane, lambda one: one.getmany(timeout_ms=1000))
            if records := found.get(part):
                yield [one.offset for one in records], [one.value or b"" for one in records]

    async def _call(
        self,
        make: Callable[[ClientLoop], Awaitable[Any]],
        lane: str,
        work: Callable[[Any], Awaitable[T]],
    ) -> T:
        loop = self._loops[make] = self._loops.get(make) or ClientLoop(make)
        try:
            return await loop.call(work, _DEADLINE_S)
        except Unavailable:
            raise
        except Exception as error:
            raise Unavailable(self._explain(error, self.topic(lane), loop.dial_fault)) from error

    async def _admin(self, loop: ClientLoop) -> Any:
        admin = AIOKafkaAdminClient(**self._options)
        return await _started(loop, admin, admin.close)

    async def _producer(self, loop: ClientLoop) -> Any:
        producer = AIOKafkaProducer(acks="all", enable_idempotence=True, **self._options)
        return await _started(loop, producer, producer.stop)

    async def _looker(self, loop: ClientLoop) -> Any:
        consumer = AIOKafkaConsumer(**self._options)
        return await _started(loop, consumer, consumer.stop)

    async def _reader(self, loop: ClientLoop) -> Any:
        consumer = AIOKafkaConsumer(
            isolation_level="read_committed", auto_offset_reset="none", **self._options
        )
        return await _started(loop, consumer, consumer.stop)


async def _started(loop: ClientLoop, client: Any, stop: Callable[[], Awaitable[None]]) -> Any:
    loop.stops.append(stop)
    await client.start()
    return client
