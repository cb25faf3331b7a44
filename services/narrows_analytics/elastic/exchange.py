"""The service's end of one group of containers: its topics, and what its members report."""

import asyncio
import itertools
import math
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from pydantic import ValidationError

from narrows.backends.bus.kafka_loop import ClientLoop
from narrows.formats.parts import split_parts
from narrows.model.errors import NarrowsError, Unavailable
from narrows.runtime.tasks import Signal
from narrows_analytics.elastic.group import MAX_RECORD_BYTES, Access, Beat, Report, topics_of
from narrows_analytics.elastic.wire import Crashed

T = TypeVar("T")

_WITHIN_S, _RETRY_S, _BEAT_S = 15, 1, 5
_UNCLAIMED_S = 5
_TOPIC_CONFIG = {
    "max.message.bytes": str(MAX_RECORD_BYTES + 2**10),
    "retention.ms": str(600_000),
    "retention.bytes": str(2**25),
    "segment.ms": str(600_000),
    "segment.bytes": str(2**25),
}


@dataclass
class Heard:
    report: Report | None = None
    at: float = field(default_factory=time.monotonic)


@dataclass
class _Sent:
    claimed_at: float
    outcome: bytes | Crashed | None = None


class _Client:
    """One of aiokafka's, which is discarded at its first fault."""

    def __init__(self, access: Access, make: Callable[[ClientLoop], Awaitable[Any]]) -> None:
        self._address, self._make = ",".join(access.brokers), make
        self._loop: ClientLoop | None = None

    async def call(self, work: Callable[[Any], Awaitable[T]]) -> T:
        loop = self._loop = self._loop or ClientLoop(self._make)
        try:
            return await loop.call(work, _WITHIN_S)
        except (errors.KafkaError, OSError) as error:
            detail = (
                f"Cannot use Kafka at {self._address}: {loop.dial_fault or repr(error)}. Check "
                "that it runs, and that this user may make the workers' topics."
            )
            if loop is self._loop:
                self.close(detail)
            raise Unavailable(detail) from error

    def close(self, reason: str = "These workers have been dismissed.") -> None:
        if self._loop:
            self._loop.end(reason)
            self._loop = None


class Exchange:
    """Making one does no I/O."""

    def __init__(self, access: Access, group: str, partitions: int) -> None:
        self.members: dict[str, Heard] = {}
        """The caller adds each before it starts. Any other that reports is told to end."""
        self.changed = Signal()
        self._access, self._group, self._partitions = access, group, partitions
        self._rows, self._answers = topics_of(group)
        self._sending = _Client(access, self._producer)
        self._reading = _Client(access, self._consumer)
        self._sent, self._numbers = dict[str, _Sent](), itertools.count()
        self._strays = set[str]()
        self._loops: list[asyncio.Task[None]] = []

    async def open(self) -> None:
        """Makes the topics, or raises Unavailable."""
        self._loops = self._loops or [*map(asyncio.create_task, (self._listen(), self._beat()))]
        await self._sending.call(self._send_beat)

    async def ask(self, member: str, content: bytes) -> bytes:
        """If the group is being shared out anew, another member may be the one to answer."""
        heard, key = self.members[member], str(next(self._numbers))
        sent = self._sent[key] = _Sent(-math.inf)

        def held() -> tuple[int, ...]:
            return heard.report.partitions if heard.report else ()

        def has_news(before: tuple[int, ...]) -> bool:
            return sent.outcome is not None or held() != before

        try:
            while sent.outcome is None:
                if time.monotonic() - sent.claimed_at > _UNCLAIMED_S and held():
                    await self._sending.call(partial(self._send, held()[0], key, content))
                    sent.claimed_at = time.monotonic()
                await self.changed.until(partial(has_news, held()), _RETRY_S)
        finally:
            del self._sent[key]
        if isinstance(sent.outcome, Crashed):
            raise sent.outcome
        return sent.outcome

    async def close(self) -> None:
        for task in self._loops:
            task.cancel()
        await asyncio.gather(*self._loops, return_exceptions=True)
        self._sending.close()
        self._reading.close()
        if self._loops:
            with suppress(Unavailable):
                await drop_topics(self._access, f"{self._group}.")

    async def _listen(self) -> None:
        while True:
            try:
                fetched = await self._reading.call(lambda one: one.getmany(timeout_ms=1000))
            except Unavailable:
                await asyncio.sleep(_RETRY_S)
                continue
            for record in itertools.chain.from_iterable(fetched.values()):
                with suppress(NarrowsError, ValidationError, ValueError):
                    head, *answer = split_parts(record.value or b"")
                    self._note(Report.model_validate_json(head), answer)
            self.changed.notify()

    def _note(self, report: Report, answer: list[bytes]) -> None:
        if heard := self.members.get(report.member):
            heard.report, heard.at = report, time.monotonic()
        elif len(self._strays) < self._partitions:
            self._strays.add(report.member)
        if (sent := self._sent.get(report.errand or "")) and sent.outcome is None:
            sent.claimed_at = time.monotonic()
            if answer or report.ended:
                sent.outcome = answer[0] if answer else Crashed(report.ended or "")

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(_BEAT_S)
            try:
                await self._sending.call(self._send_beat)
            except Unavailable:
                # A consumer takes a dead Kafka for a quiet one, and would miss a new one's topics.
                self._reading.close("Kafka is out of reach.")

    async def _send(self, partition: int, key: str, content: bytes, producer: Any) -> None:
        await producer.send_and_wait(self._rows, content, key.encode(), partition)

    async def _send_beat(self, producer: Any) -> None:
        beat, self._strays = Beat(strays=tuple(self._strays)).model_dump_json().encode(), set()
        sent = [await producer.send(self._rows, beat, None, n) for n in range(self._partitions)]
        await asyncio.gather(*sent)

    async def _producer(self, loop: ClientLoop) -> Any:
        await self._make_topics(loop)
        producer = AIOKafkaProducer(max_request_size=MAX_RECORD_BYTES, **self._access.options())
        loop.stops.append(producer.stop)
        await producer.start()
        return producer

    async def _consumer(self, loop: ClientLoop) -> Any:
        await self._make_topics(loop)
        options = self._access.options()
        consumer = AIOKafkaConsumer(max_partition_fetch_bytes=MAX_RECORD_BYTES, **options)
        loop.stops.append(consumer.stop)
        await consumer.start()
        consumer.assign([TopicPartition(self._answers, 0)])
        return consumer

    async def _make_topics(self, loop: ClientLoop) -> None:
        admin = await _admin(self._access, loop)
        sizes = {self._rows: self._partitions, self._answers: 1}
        new = [NewTopic(name, size, -1, {}, _TOPIC_CONFIG) for name, size in sizes.items()]
        for _, code, message in (await admin.create_topics(new)).topic_errors:
            if code and code != errors.TopicAlreadyExistsError.errno:
                raise errors.for_code(code)(message)
        # Naming a topic that a broker has yet to hear of could have it made with one partition.
        while not sizes.keys() <= set(await admin.list_topics()):  # noqa: ASYNC110
            await asyncio.sleep(0.05)


async def drop_topics(access: Access, prefix: str, groups: Collection[str] = ()) -> None:
    """Those that begin so, but for the topics of these groups."""

    async def drop(admin: Any) -> None:
        listed = await admin.list_topics()
        kept = {topic for group in list(groups) for topic in topics_of(group)}
        if names := [name for name in listed if name.startswith(prefix) and name not in kept]:
            await admin.delete_topics(names)

    client = _Client(access, partial(_admin, access))
    try:
        await client.call(drop)
    finally:
        client.close()


async def _admin(access: Access, loop: ClientLoop) -> Any:
    admin = AIOKafkaAdminClient(**access.options())
    loop.stops.append(admin.close)
    await admin.start()
    return admin
