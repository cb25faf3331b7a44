"""Reaching the leaders of one Kafka topic within a deadline, and creating it when it is missing.

This uses aiokafka's connections and requests. Its producer and consumer retry in the background for
ever, hide why a connection failed, and have Kafka create a lost topic without our retention.
"""

import asyncio
import logging
import time
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, TypeVar

from aiokafka import errors
from aiokafka.conn import create_conn, get_ip_port_afi
from aiokafka.protocol.admin import CreateTopicsRequest
from aiokafka.protocol.metadata import MetadataRequest

from narrows.backends.bus.kafka_faults import explain
from narrows.model.errors import Unavailable

T = TypeVar("T")

DEADLINE_S = 5.0
DEADLINE_MS = round(DEADLINE_S * 1000)

_CONFIG = {
    "cleanup.policy": "delete",
    "compression.type": "producer",
    "retention.ms": 24 * 3_600_000,
    "retention.bytes": 2**30,
    # Kafka deletes only whole segments.
    "segment.ms": 3_600_000,
    "segment.bytes": 64 * 2**20,
}
_CLUSTER_DEFAULT = -1
_RETRY_S = 0.1
_FAREWELL_S = 1.0
_MAX_ROUTE_AGE_S = 300
_FAULTS = (errors.KafkaError, OSError)

# Below this level it logs every connection, and every request with its passwords and rows.
logging.getLogger("aiokafka.conn").setLevel(logging.ERROR)


def raise_for(code: int, message: str | None = None) -> None:
    if code:
        raise errors.for_code(code)(message or "")


class Route:
    """The connections to a topic's leaders, from when they were looked up until a fault."""

    def __init__(self, topic: str, options: Mapping[str, Any]) -> None:
        self.topic = topic
        self.leaders: dict[int, str] = {}
        self.last_address = ""
        self._options = options
        self._connections: dict[str, Any] = {}
        self._made_at = time.monotonic()

    @property
    def fresh(self) -> bool:
        young = time.monotonic() - self._made_at < _MAX_ROUTE_AGE_S
        return young and bool(self.leaders) and all(map(_connected, self._connections.values()))

    async def look_up(self, broker: str) -> None:
        found = await self._send(broker, MetadataRequest([self.topic], False))
        addresses = {node: _address(host, port) for node, host, port, *_ in found.brokers}
        [(code, *_, partitions)] = found.topics
        if code == errors.UnknownTopicOrPartitionError.errno:
            await self._create(addresses.get(found.controller_id, broker))
        raise_for(code)
        leaders = {partition: leader for _, partition, leader, *_ in partitions}
        if not leaders or set(leaders.values()) - addresses.keys():
            raise errors.LeaderNotAvailableError
        self.leaders = {partition: addresses[leader] for partition, leader in leaders.items()}

    async def ask(
        self, request: Callable[[list[Any]], Any], arguments: Mapping[int, tuple[Any, ...]]
    ) -> dict[int, list[Any]]:
        """Send each partition's `arguments` to its leader, and give the fields of each answer.

        Produce, Fetch and ListOffsets all have this shape.
        """
        shares = defaultdict(list)
        for partition, fields in arguments.items():
            shares[self.leaders[partition]].append((partition, *fields))
        sends = (self._send(to, request([(self.topic, share)])) for to, share in shares.items())
        answers = {}
        for response in await asyncio.gather(*sends, return_exceptions=True):
            if isinstance(response, BaseException):
                raise response
            for _, partitions in response.topics:
                for partition, code, *answer in partitions:
                    raise_for(code)
                    answers[partition] = answer
        if answers.keys() != arguments.keys():
            raise errors.LeaderNotAvailableError
        return answers

    def close(self) -> list[asyncio.Future[None]]:
        """Gives a future for the end of each connection, which nobody has to await."""
        connections, self._connections, self.leaders = self._connections, {}, {}
        return [connection.close() for connection in connections.values()]

    async def _create(self, controller: str) -> None:
        config = [(key, str(value)) for key, value in _CONFIG.items()]
        topic: tuple[Any, ...] = (self.topic, 1, _CLUSTER_DEFAULT, [], config)
        created = await self._send(controller, CreateTopicsRequest([topic], DEADLINE_MS, False))
        [(_, code, message)] = created.topic_errors
        if code != errors.TopicAlreadyExistsError.errno:
            raise_for(code, message)

    async def _send(self, address: str, request: Any) -> Any:
        try:
            if address not in self._connections:
                host, port, _ = get_ip_port_afi(address)
                self._connections[address] = await create_conn(host, port, **self._options)
            return await self._connections[address].send(request)
        except BaseException:
            self.last_address = address
            raise


class KafkaTopic:
    """Does one thing at a time, in the order asked. Between calls it sends nothing.

    `options` are those of aiokafka's connections.
    """

    def __init__(self, name: str, brokers: Sequence[str], options: Mapping[str, Any]) -> None:
        self._name = name
        self._brokers = deque(brokers)
        self._options = options
        self._route = Route(name, options)
        self._turn = asyncio.Lock()
        self._closed = False

    async def run(self, work: Callable[[Route], Awaitable[T]]) -> T:
        """Raises Unavailable within DEADLINE_S. `work` may be repeated, on a new Route."""
        passing: list[Exception] = []
        try:
            async with asyncio.timeout(DEADLINE_S), self._turn:
                while not self._closed:
                    try:
                        return await self._attempt(work)
                    except errors.BrokerResponseError as error:
                        if not _passes(error):
                            raise
                        passing = [error]
                    await asyncio.sleep(_RETRY_S)
        except _FAULTS as error:
            cause = passing[0] if passing and isinstance(error, TimeoutError) else error
            address = self._route.last_address or self._brokers[0]
            listed = address in self._brokers
            raise explain(cause, address, self._name, listed, DEADLINE_S) from error
        raise Unavailable("This service is stopping, and has left Kafka. Try again.")

    async def aclose(self) -> None:
        """A call under way goes on, and closes the connections as it ends."""
        self._closed = True
        if not self._turn.locked() and (ends := self._route.close()):
            await asyncio.wait(ends, timeout=_FAREWELL_S)

    async def _attempt(self, work: Callable[[Route], Awaitable[T]]) -> T:
        try:
            if self._route.fresh:
                try:
                    return await work(self._route)
                except errors.KafkaConnectionError:
                    pass  # It may have died unnoticed, long ago.
            await self._find_route()
            return await work(self._route)
        except BaseException:
            self._route.close()
            raise
        finally:
            if self._closed:
                self._route.close()

    async def _find_route(self) -> None:
        for others in reversed(range(len(self._brokers))):
            self._route.close()
            self._route = Route(self._name, self._options)
            broker = self._brokers[0]
            self._brokers.rotate(-1)
            try:
                async with asyncio.timeout(DEADLINE_S / 2 if others else None):
                    await self._route.look_up(broker)
            except (errors.KafkaConnectionError, OSError):
                if not others:
                    raise
            else:
                self._brokers.rotate(1)  # One that answers is asked first next time.
                return


def _passes(error: Any) -> bool:
    """Whether a new look-up may mend it, as while a topic is made or its leader moves."""
    return bool(error.retriable) or isinstance(error, errors.OffsetOutOfRangeError)


def _connected(connection: Any) -> bool:
    return bool(connection.connected())


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
