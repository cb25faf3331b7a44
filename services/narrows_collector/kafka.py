"""Kafka topics. An offset is committed once all before it is on disk.

A site has one collector, so it takes every partition itself and joins no group. A restart then
waits for no rebalance.
"""

import asyncio
import logging
import ssl
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from itertools import count
from typing import Any, TypeVar

from aiokafka import AIOKafkaConsumer, TopicPartition, errors

from narrows.backends.bus.kafka_loop import ClientLoop
from narrows.model.errors import BadInput, NarrowsError, Unavailable
from narrows.model.names import fold
from narrows.model.outside import check_allowed
from narrows.model.topics import TOPIC
from narrows_collector.logins import Login
from narrows_collector.payloads.formats import Payloads
from narrows_collector.payloads.messages import (
    BATCH_BYTES,
    BATCH_MESSAGES,
    Decoded,
    Known,
    Letter,
    Message,
    oversize,
)
from narrows_collector.source import Job

T = TypeVar("T")

PARTITION = "_partition"

_DEADLINE_S = 30
_CHECK_S, _CHECKS_A_REVIEW = 3, 20
_LATEST_MS = 2**63 // 10**6 - 1
_DENIALS = (errors.TopicAuthorizationFailedError, errors.GroupAuthorizationFailedError)

# It logs every retry of an outage as an error, and at lower levels passwords and rows.
logging.getLogger("aiokafka").setLevel(logging.CRITICAL)


class KafkaSource:
    def __init__(self, job: Job) -> None:
        assert job.spec.kafka
        self._job, self._spec = job, job.spec.kafka
        self._payloads = Payloads(job.spec)
        self._group = ""
        # Ahead of Kafka's own after a commit has failed.
        self._stored: dict[TopicPartition, int] = {}
        self._awaited: set[str] = set()

    async def collect(self) -> None:
        job, login = self._job, await self._job.login()
        has_tls = job.spec.addresses[0].has_tls
        tls = await asyncio.to_thread(login.tls, job.settings) if has_tls else None
        self._group = f"{login.client_prefix}.{fold(job.settings.site)}.{fold(job.progress.name)}"
        check = partial(check_allowed, job.settings.outside_addresses)
        loop = ClientLoop(partial(self._consumer, login, tls), check=check)
        try:
            missing = None
            for turn in count():
                if missing or turn % _CHECKS_A_REVIEW == 0:
                    missing = await self._call(loop, self._review)
                await self._call(loop, _reach_leaders)
                job.progress.set("connected")
                job.progress.warn(missing and f"Kafka shows this login no topic {missing}.")
                until = time.monotonic() + _CHECK_S
                while time.monotonic() < until:
                    await self._take_batch(loop)
        finally:
            loop.end("The subscription has stopped.")

    async def leave(self) -> None:
        """Kafka queues nothing for a consumer, and drops the offsets of an idle group by itself."""

    async def _take_batch(self, loop: ClientLoop) -> None:
        records, gap = await self._call(loop, _fetch)
        if gap:
            self._job.progress.gap(gap)
        for batch in _batches(records):
            await self._job.sink.store(partial(self._decode, batch), len(batch))
            self._stored |= {TopicPartition(r.topic, r.partition): r.offset + 1 for r in batch}
            await self._call(loop, self._commit)

    async def _call(self, loop: ClientLoop, work: Callable[[Any], Awaitable[T]]) -> T:
        where = ", ".join(address.place for address in self._job.spec.addresses)
        try:
            return await _unless_refused(loop, work)
        except NarrowsError:
            raise
        except _DENIALS:
            raise BadInput(
                f"Kafka at {where} denies access. Let this login read the topics, and the group "
                f"{self._group}."
            ) from None
        except (errors.KafkaError, OSError) as error:
            why = loop.dial_fault or f"it is silent, hung up or refused ({type(error).__name__})"
            raise loop.forbidden or Unavailable(
                f"Cannot use Kafka at {where}: {why}. Check its advertised.listeners, and that "
                "the scheme and the login fit this port."
            ) from None

    async def _consumer(self, login: Login, tls: ssl.SSLContext | None, loop: ClientLoop) -> Any:
        protocol = "SSL" if tls else "PLAINTEXT"
        consumer = AIOKafkaConsumer(
            bootstrap_servers=[address.place for address in self._job.spec.addresses],
            client_id=login.client_prefix,
            group_id=self._group,
            enable_auto_commit=False,
            auto_offset_reset="none",
            isolation_level="read_committed",
            fetch_max_bytes=BATCH_BYTES,
            request_timeout_ms=10_000,
            ssl_context=tls,
            security_protocol=f"SASL_{protocol}" if login.username else protocol,
            sasl_mechanism=login.sasl,
            sasl_plain_username=login.username,
            sasl_plain_password=login.secret or "",
        )
        loop.stops.append(consumer.stop)
        await consumer.start()
        return consumer

    async def _review(self, consumer: Any) -> str | None:
        """Takes up new partitions, and names any topic that is missing."""
        # Asking for a missing topic by name would have Kafka create it.
        cluster = await consumer._client.fetch_all_metadata()
        found = {topic: cluster.partitions_for_topic(topic) for topic in self._spec.topics}
        absent = [topic for topic, numbers in found.items() if not numbers]
        self._awaited.update(absent)
        missing = ", ".join(absent)
        parts = {TopicPartition(t, n) for t, numbers in found.items() for n in numbers or ()}
        if not parts:
            raise Unavailable(f"Kafka shows this login no topic {missing}. It waits for one.")
        if parts != consumer.assignment():
            await self._assign(consumer, parts)
        return missing or None

    async def _assign(self, consumer: Any, parts: set[TopicPartition]) -> None:
        consumer.assign(list(parts))
        offsets = {part: await consumer.committed(part) for part in parts}
        offsets |= {part: offset for part, offset in self._stored.items() if part in parts}
        begun = {part.topic for part, offset in offsets.items() if offset is not None}
        first = await consumer.beginning_offsets(list(parts))
        last = await consumer.end_offsets(list(parts))
        for part in parts:
            # A partition that is added, or a topic that was waited for, has nothing old.
            from_end = self._spec.start == "latest" and part.topic not in begun | self._awaited
            if offsets[part] is None:
                offsets[part] = (last if from_end else first)[part]
            consumer.seek(part, offsets[part])
        self._stored = offsets
        await self._commit(consumer)

    async def _commit(self, consumer: Any) -> None:
        await consumer.commit(dict(self._stored))

    def _decode(self, records: Sequence[Any], known: Known) -> Decoded:
        arrived: list[Message | Letter] = []
        key_tag, now_ms = self._spec.key_tag, time.time_ns() // 10**6
        untimed = {n: {PARTITION: str(n)} for n in {record.partition for record in records}}
        for record in records:
            place, payload = f"{record.topic}/{record.partition}@{record.offset}", record.value
            if refusal := oversize(place, payload or b"", (key_tag and record.key) or b""):
                arrived.append(refusal)
                continue
            tags = {TOPIC: record.topic} if len(self._spec.topics) > 1 else {}
            if key_tag and record.key is not None:
                tags[key_tag] = record.key.decode(errors="backslashreplace")
            # The offset tells apart the records of one millisecond, alike at each delivery.
            stamp_ms = record.timestamp if 0 < (record.timestamp or 0) < _LATEST_MS else now_ms
            time_ns = stamp_ms * 10**6 + record.offset % 10**6
            arrived.append(Message(place, payload or b"", tags, time_ns, untimed[record.partition]))
        return self._payloads.decode(arrived, known)


async def _reach_leaders(consumer: Any) -> None:
    """To a fetch, a dead Kafka looks like a quiet one."""
    await consumer.end_offsets(list(consumer.assignment()))


async def _unless_refused(loop: ClientLoop, work: Callable[[Any], Awaitable[T]]) -> T:
    """aiokafka would go on dialling until the deadline, and the status say nothing."""
    call = asyncio.ensure_future(loop.call(work, _DEADLINE_S))
    try:
        while not (await asyncio.wait([call], timeout=_CHECK_S))[0]:
            if loop.dial_fault:
                raise TimeoutError
        return call.result()
    finally:
        call.cancel()


async def _fetch(consumer: Any) -> tuple[list[Any], str | None]:
    """Records, or why some will never come."""
    try:
        fetched = await consumer.getmany(timeout_ms=1000, max_records=BATCH_MESSAGES)
    except errors.OffsetOutOfRangeError as error:
        (part, offset), *_ = error.args[0].items()
        consumer.seek(part, first := (await consumer.beginning_offsets([part]))[part])
        return [], (
            f"Kafka no longer has offset {offset} of {part.topic}/{part.partition}, so it goes on "
            f"from {first}."
        )
    return [record for records in fetched.values() for record in records], None


def _batches(records: list[Any]) -> list[list[Any]]:
    """Compressed records can be far larger than their fetch."""
    batches: list[list[Any]] = []
    size = BATCH_BYTES
    for record in records:
        if size >= BATCH_BYTES:
            batches.append([])
            size = 0
        batches[-1].append(record)
        size += len(record.value or b"")
    return batches
