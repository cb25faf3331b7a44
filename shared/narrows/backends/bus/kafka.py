"""The scaled-out bus: three Kafka topics for each site."""

import asyncio
import hashlib
import re
import ssl
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, get_args

from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.offset import OffsetRequest
from aiokafka.protocol.produce import ProduceRequest

from narrows.backends.bus import Record, Subscription, Topic, check_sizes
from narrows.backends.bus.kafka_records import decode, encode, rounds
from narrows.backends.bus.kafka_topic import DEADLINE_MS, KafkaTopic, Route
from narrows.model.names import fold

_ALL_REPLICAS = -1
_END, _START = -1, -2
_POLL_S = 0.5
_MAX_FETCH_BYTES = 2**20
_MAX_SLUG = 100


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

    `check` does not learn of a missing ACL to read or to write: `subscribe` and `publish` do.
    """

    def __init__(
        self,
        brokers: Sequence[str],
        prefix: str,
        *,
        tls: ssl.SSLContext | None = None,
        sasl: Sasl | None = None,
    ) -> None:
        self._brokers = brokers
        self._prefix = prefix
        protocol = "SSL" if tls else "PLAINTEXT"
        self._options: dict[str, Any] = {
            "client_id": "narrows",
            "ssl_context": tls,
            "security_protocol": f"SASL_{protocol}" if sasl else protocol,
        }
        if sasl:
            self._options |= {
                "sasl_mechanism": sasl.mechanism,
                "sasl_plain_username": sasl.username,
                "sasl_plain_password": sasl.password,
            }
        self._topics = {topic: self._topic(topic) for topic in get_args(Topic)}

    async def publish(self, topic: Topic, records: Sequence[Record]) -> None:
        check_sizes(records)
        for some in rounds(records):
            await self._topics[topic].run(partial(_produce, some))

    @asynccontextmanager
    async def subscribe(self, topic: Topic) -> AsyncIterator[Subscription]:
        # Connections of its own, since a fetch that waits holds up all behind it.
        async with aclosing(self._topic(topic)) as source:
            reader = _Reader(source)
            await source.run(reader.start)
            yield reader

    async def check(self) -> None:
        for topic in self._topics.values():
            await topic.run(partial(_offsets, _END))

    async def close(self) -> None:
        await asyncio.gather(*(topic.aclose() for topic in self._topics.values()))

    def _topic(self, topic: Topic) -> KafkaTopic:
        return KafkaTopic(f"{self._prefix}.{topic}", self._brokers, self._options)


class _Reader:
    """Keeps its own place in each partition, so Kafka stores nothing about it."""

    def __init__(self, source: KafkaTopic) -> None:
        self._source = source
        self._route: Route | None = None
        self._places: dict[int, int] = {}
        self._read_until_ms = 0

    async def start(self, route: Route) -> None:
        self._places = await _offsets(_END, route)
        self._route = route
        self._read_until_ms = _now_ms()
        await _fetch(self._places, 0, route)  # A missing ACL shows here, not at the first read.

    async def read(self, wait_s: float) -> list[Record]:
        until = time.monotonic() + wait_s
        while True:
            poll_s = min(max(until - time.monotonic(), 0), _POLL_S)
            records = await self._source.run(partial(self._poll, poll_s))
            if records or time.monotonic() >= until:
                return records

    async def _poll(self, poll_s: float, route: Route) -> list[Record]:
        if route is not self._route:
            await self._find_places(route)
        fetched = await _fetch(self._places, poll_s, route)
        read = {part: decode(batches, self._places[part]) for part, batches in fetched.items()}
        records = []
        for partition, (some, place, latest_ms) in read.items():
            records += some
            self._places[partition] = place
            self._read_until_ms = max(self._read_until_ms, latest_ms, _now_ms())
        return records

    async def _find_places(self, route: Route) -> None:
        """Meanwhile the topic may have been trimmed, or lost and filled again past our place."""
        ends = await _offsets(_END, route)
        newer = await _offsets(self._read_until_ms + 1, route)
        starts = await _offsets(_START, route)
        for partition, end in ends.items():
            unread = newer[partition] if newer[partition] >= 0 else end
            ends[partition] = max(starts[partition], min(self._places.get(partition, 0), unread))
        self._places, self._route = ends, route


async def _produce(records: Sequence[Record], route: Route) -> None:
    batches = encode(records, len(route.leaders))
    request = partial(ProduceRequest, None, _ALL_REPLICAS, DEADLINE_MS)
    await route.ask(request, {partition: (batch,) for partition, batch in batches.items()})


async def _fetch(places: dict[int, int], wait_s: float, route: Route) -> dict[int, bytes]:
    request = partial(FetchRequest, round(wait_s * 1000), 1, _MAX_FETCH_BYTES, 0)
    wanted = {partition: (place, _MAX_FETCH_BYTES) for partition, place in places.items()}
    answers = await route.ask(request, wanted)
    return {partition: answer[-1] or b"" for partition, answer in answers.items()}


async def _offsets(time_ms: int, route: Route) -> dict[int, int]:
    """Each partition's first offset at or after `time_ms`, or -1 where it has none."""
    request = partial(OffsetRequest, -1, 0)
    answers = await route.ask(request, dict.fromkeys(route.leaders, (time_ms,)))
    return {partition: offset for partition, (_, offset, *_) in answers.items()}


def _now_ms() -> int:
    return time.time_ns() // 1_000_000
