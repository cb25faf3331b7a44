"""The scaled-out bus: three Kafka topics for each site."""

import asyncio
import hashlib
import logging
import re
import ssl
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, get_args

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from narrows.backends.bus import Record, Subscription, Topic, check_sizes
from narrows.backends.bus.kafka_lanes import Lanes
from narrows.backends.bus.kafka_loop import ClientLoop
from narrows.model.errors import Unavailable
from narrows.model.names import fold

_Work = Callable[[Any], Awaitable[None]]

DEADLINE_S = 5.0

_CLOSE_S = 1.0
_STEP_S = 0.02
_MAX_SLUG = 100
_TOPIC_CONFIG = {
    "cleanup.policy": "delete",
    "compression.type": "producer",
    "retention.ms": str(24 * 3_600_000),
    "retention.bytes": str(2**30),
    # Kafka deletes only whole segments.
    "segment.ms": str(3_600_000),
    "segment.bytes": str(64 * 2**20),
}

_STOPPING = "This service is stopping, and has left Kafka. Try again."
_UNREACHED = (
    "Check that it runs, that kafka_brokers and its advertised.listeners can be reached, and that "
    "kafka_tls, tls_ca, kafka_username, kafka_password and kafka_sasl fit this port."
)
_DENIED = "it denies access to {}. Give this user ACLs to Read, Write and Create the site's topics."
_OVERSIZE = "{} refuses a record for its size. Raise its max.message.bytes to 1048588 or more."
_REFUSALS = {
    errors.TopicAuthorizationFailedError: _DENIED,
    errors.ClusterAuthorizationFailedError: _DENIED,
    errors.MessageSizeTooLargeError: _OVERSIZE,
    errors.InvalidTopicError: "it refuses the name {}. Set another kafka_prefix.",
}

# It logs every retry of an outage as an error, and at lower levels passwords and rows.
logging.getLogger("aiokafka").setLevel(logging.CRITICAL)


@dataclass(frozen=True)
class Sasl:
    mechanism: str
    username: str
    password: str = field(repr=False)


def default_prefix(site: str) -> str:
    """`narrows.SITE` in lower case. A name that a topic cannot hold is marked by `--` and a hash.

    Dots are among what is replaced, since Kafka takes `a.b` and `a_b` for one name.
    """
    name = fold(site)
    slug = re.sub("[^a-z0-9_]+", "-", name)[:_MAX_SLUG]
    if slug != name:
        slug = f"{slug.strip('-')}--{hashlib.sha256(name.encode()).hexdigest()[:16]}"
    return f"narrows.{slug}"


class KafkaBus:
    """Uses the topics `PREFIX.changes`, `PREFIX.accesses` and `PREFIX.resources`.

    The check, each topic's publishing and each subscription have a client of their own, which is
    discarded at its first fault. A new one begins by creating the topics that it lacks.
    """

    def __init__(
        self,
        brokers: Sequence[str],
        prefix: str,
        *,
        tls: ssl.SSLContext | None = None,
        sasl: Sasl | None = None,
    ) -> None:
        self._address = ",".join(brokers)
        self._prefix = prefix
        protocol = "SSL" if tls else "PLAINTEXT"
        self._options: dict[str, Any] = {
            "bootstrap_servers": list(brokers),
            "client_id": "narrows",
            # Leaves time for another broker if one is silent.
            "request_timeout_ms": round(DEADLINE_S * 1000 / 2),
            "ssl_context": tls,
            "security_protocol": f"SASL_{protocol}" if sasl else protocol,
        }
        if sasl:
            self._options |= {
                "sasl_mechanism": sasl.mechanism,
                "sasl_plain_username": sasl.username,
                "sasl_plain_password": sasl.password,
            }
        self._loops: set[ClientLoop] = set()
        self._kept: dict[str, ClientLoop] = {}
        self._refused: dict[tuple[str, str], str] = {}
        self._closed = False

    async def publish(self, topic: Topic, records: Sequence[Record]) -> None:
        await self.publish_to(f"{self._prefix}.{topic}", records)

    def is_its_own(self, name: str) -> bool:
        is_bus = name in (f"{self._prefix}.{topic}" for topic in get_args(Topic))
        return is_bus or name.startswith(f"{self._prefix}.flink-")

    def lanes(self) -> Lanes:
        return Lanes(self._prefix, self._options, self._fault)

    async def publish_to(self, name: str, records: Sequence[Record]) -> None:
        """As `publish`, to a topic of any name."""
        check_sizes(records)
        if records:
            loop = self._keep(name, partial(self._producer, name))
            await self._call("publish", name, loop, partial(_send, name, records))

    @asynccontextmanager
    async def subscribe(self, topic: Topic) -> AsyncIterator[Subscription]:
        name = f"{self._prefix}.{topic}"
        loop = self._start(partial(self._consumer, name))
        try:
            reader = _Reader(partial(self._call, "subscribe", name, loop))
            await reader.call(reader.start)
            yield reader
        finally:
            loop.end("This subscription has ended. Subscribe again.")

    async def check(self) -> None:
        names = [f"{self._prefix}.{topic}" for topic in get_args(Topic)]
        loop = self._keep("check", partial(self._admin, names))
        await self._call("check", f"{self._prefix}.*", loop, partial(_await_leaders, names))
        if self._refused:
            raise Unavailable(next(iter(self._refused.values())))

    async def close(self) -> None:
        self._closed = True
        for loop in self._loops:
            loop.end(_STOPPING)
        for _ in range(round(_CLOSE_S / _STEP_S)):
            if all(loop.is_closed() for loop in self._loops):
                break
            await asyncio.sleep(_STEP_S)

    def _start(self, make: Callable[[ClientLoop], Awaitable[Any]]) -> ClientLoop:
        if self._closed:
            raise Unavailable(_STOPPING)
        loop = ClientLoop(make)
        self._loops = {loop, *(other for other in self._loops if not other.is_closed())}
        return loop

    def _keep(self, key: str, make: Callable[[ClientLoop], Awaitable[Any]]) -> ClientLoop:
        if key not in self._kept or self._kept[key].ended_by:
            self._kept[key] = self._start(make)
        return self._kept[key]

    async def _call(self, use: str, name: str, loop: ClientLoop, work: _Work) -> None:
        try:
            await loop.call(work, DEADLINE_S)
        except Unavailable:
            raise
        except Exception as error:
            refusal = _REFUSALS.get(type(error))
            detail = self._fault(error, name, loop.dial_fault)
            if refusal:
                self._refused[use, name] = detail
            # A client that outlived a wiped Kafka would have it create topics without retention.
            for each in self._loops if use == "check" and not refusal else [loop]:
                each.end(detail)
            raise Unavailable(detail) from error
        self._refused.pop((use, name), None)

    def _fault(self, error: Exception, name: str, dial_fault: str | None) -> str:
        refusal = _REFUSALS.get(type(error))
        why = refusal.format(name) if refusal else _explain(error, name, dial_fault)
        return f"Cannot use Kafka at {self._address}: {why}"

    async def _admin(self, names: list[str], loop: ClientLoop) -> Any:
        admin = AIOKafkaAdminClient(**self._options)
        loop.stops.append(admin.close)
        await admin.start()
        # Asking for a missing topic by name would have Kafka create it with its own defaults.
        if missing := set(names) - set(await admin.list_topics()):
            # One partition, with the cluster's default number of replicas.
            new = [NewTopic(name, 1, -1, {}, _TOPIC_CONFIG) for name in missing]
            for _, code, message in (await admin.create_topics(new)).topic_errors:
                if code and code != errors.TopicAlreadyExistsError.errno:
                    raise errors.for_code(code)(message)
            await _await_leaders(names, admin)
        return admin

    async def _producer(self, name: str, loop: ClientLoop) -> Any:
        await self._admin([name], loop)
        producer = AIOKafkaProducer(
            acks="all", enable_idempotence=True, max_batch_size=2**18, **self._options
        )
        loop.stops.append(producer.stop)
        await producer.start()
        return producer

    async def _consumer(self, name: str, loop: ClientLoop) -> Any:
        await self._admin([name], loop)
        consumer = AIOKafkaConsumer(
            name, auto_offset_reset="none", fetch_max_wait_ms=250, **self._options
        )
        loop.stops.append(consumer.stop)
        await consumer.start()
        return consumer


class _Reader:
    """Records wait in `_fetched` until they are returned, so a cancelled read loses none."""

    def __init__(self, call: Callable[[_Work], Awaitable[None]]) -> None:
        self.call = call
        self._fetched: deque[Record] = deque()

    async def start(self, consumer: Any) -> None:
        await consumer.seek_to_end()
        # Only the answer to a fetch shows a missing ACL.
        while any(consumer.highwater(part) is None for part in consumer.assignment()):
            await self._fetch(_STEP_S, consumer)

    async def read(self, wait_s: float) -> list[Record]:
        until = time.monotonic() + wait_s
        while True:
            poll_s = min(max(until - time.monotonic(), 0), DEADLINE_S / 5)
            await self.call(partial(self._poll, poll_s))
            if self._fetched or time.monotonic() >= until:
                return [self._fetched.popleft() for _ in range(len(self._fetched))]

    async def _poll(self, wait_s: float, consumer: Any) -> None:
        if not self._fetched:
            await self._fetch(wait_s, consumer)
        if not self._fetched:
            # To `getmany`, a dead Kafka looks like a quiet one.
            for part, end in (await consumer.end_offsets(list(consumer.assignment()))).items():
                while not self._fetched and await consumer.position(part) < end:
                    await self._fetch(_STEP_S, consumer)

    async def _fetch(self, wait_s: float, consumer: Any) -> None:
        for messages in (await consumer.getmany(timeout_ms=wait_s * 1000)).values():
            for each in messages:
                headers = {name: _text(value) for name, value in each.headers}
                self._fetched.append(Record(_text(each.key), each.value or b"", headers))


async def _send(name: str, records: Sequence[Record], producer: Any) -> None:
    sent = []
    for record in records:
        headers = [(key, value.encode()) for key, value in record.headers.items()]
        sent.append(await producer.send(name, record.value, record.key.encode(), headers=headers))
    await asyncio.gather(*sent)


async def _await_leaders(names: list[str], admin: Any) -> None:
    while True:
        topics = await admin.describe_topics(names)
        faults = [errors.for_code(topic["error_code"]) for topic in topics if topic["error_code"]]
        if lasting := [fault for fault in faults if not fault.retriable]:
            raise lasting[0]
        if not faults and all(part["leader"] >= 0 for one in topics for part in one["partitions"]):
            return
        await asyncio.sleep(0.1)


def _explain(error: Exception, name: str, dial_fault: str | None) -> str:
    if isinstance(error, errors.KafkaConnectionError | errors.NodeNotReadyError):
        return f"{dial_fault or 'it is silent, hung up or refused the login'}. {_UNREACHED}"
    if isinstance(error, TimeoutError | errors.KafkaTimeoutError | errors.RequestTimedOutError):
        cause = dial_fault or "no answer in time"
        return f"{cause}. Check that it runs and is not overloaded, and that {name} has a leader."
    return f"{error!r}. See its log, and the state of {name}."


def _text(raw: bytes | None) -> str:
    """Another program may have written anything to the topic."""
    return (raw or b"").decode(errors="replace")
