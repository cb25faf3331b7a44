"""Joins the host's decisions to a broker, and tells edge nodes whether their host is online."""

import asyncio
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress

import orjson
from pydantic import ValidationError

from narrows.model.errors import Unavailable
from narrows.runtime.tasks import background
from narrows_collector.mqtt.connection import Connection, Publication
from narrows_collector.mqtt.inbox import Delivery
from narrows_collector.mqtt.session import MqttSession
from narrows_collector.payloads.messages import Decoded
from narrows_collector.payloads.readings import tables_of
from narrows_collector.source import Job
from narrows_collector.sparkplug.heard import TAGS, Outcome
from narrows_collector.sparkplug.host import Host
from narrows_collector.sparkplug.nodes import Nodes
from narrows_collector.sparkplug.wire import rebirth_request
from narrows_collector.threads import off_loop

_NAMESPACE = "spBv1.0"
_HELD_S = 1


class SparkplugSource(MqttSession):
    def __init__(self, job: Job) -> None:
        assert job.spec.sparkplug
        self._spec = spec = job.spec.sparkplug
        self._state_topic = spec.primary_host and f"{_NAMESPACE}/STATE/{spec.primary_host}"
        filters = [f"{_NAMESPACE}/{group}/#" for group in dict.fromkeys(spec.groups)]
        filters += [self._state_topic] if self._state_topic and filters else []
        # A primary host has no session, since its nodes keep their data while it is offline.
        super().__init__(
            job, spec, filters or [f"{_NAMESPACE}/#"], persistent=not spec.primary_host
        )
        self._host = Host(Nodes())
        with suppress(ValidationError):
            self._host = Host(Nodes.model_validate(job.memory.held.state))
        self._alive: list[str] = []
        self._since_ms = 0
        self._is_unsaved = False

    def _will(self) -> Publication | None:
        self._since_ms = max(_now_ms(), self._since_ms + 1)
        return self._state(online=False)

    def _begin(self, *, resumed: bool) -> None:
        self._alive = self._host.reconnected(resumed=resumed)

    def _subscribed(self, connection: Connection) -> None:
        if online := self._state(online=True):
            connection.publish(online)
        else:
            # Nodes report only changes, and some may have been missed.
            self._ask(connection, self._alive)

    def _end(self, connection: Connection) -> None:
        if offline := self._state(online=False):
            connection.publish(offline)

    async def _store(self, connection: Connection, deliveries: Sequence[Delivery]) -> None:
        if any(map(self._says_offline, deliveries)) and not connection.fault:
            self._subscribed(connection)
        while deliveries:
            outcome, decoded = await off_loop(self._read, deliveries)
            await self._carry_out(connection, outcome, decoded)
            deliveries = deliveries[outcome.messages :]

    async def _carry_out(self, connection: Connection, outcome: Outcome, decoded: Decoded) -> None:
        self._ask(connection, outcome.rebirths)
        for gap in outcome.gaps:
            self._job.progress.gap(gap)
        async with background(*([self._resign_if_held(connection)] if self._state_topic else [])):
            await self._job.sink.store_decoded(decoded, outcome.messages)
        if outcome.changed or self._is_unsaved:
            self._is_unsaved = True
            with suppress(Unavailable):  # A full disk must not cost what is in the inbox.
                state = await off_loop(self._host.nodes.model_dump, mode="json")
                await self._job.memory.update(state=state)
                self._is_unsaved = False

    def _read(self, deliveries: Sequence[Delivery]) -> tuple[Outcome, Decoded]:
        outcome = self._host.take(deliveries)
        tables = tables_of(str(self._job.spec.stream), TAGS, outcome.readings)
        return outcome, Decoded(tables, outcome.letters)

    async def _resign_if_held(self, connection: Connection) -> None:
        """So that nodes keep their data, until all that is here is stored and it connects anew."""
        while True:
            await asyncio.sleep(_HELD_S)
            if self._job.progress.held and not connection.fault:
                self._end(connection)
                connection.fail(Unavailable("It went offline while it could not store."))

    def _ask(self, connection: Connection, node_ids: Iterable[str]) -> None:
        for node_id in node_ids if self._spec.rebirth else ():
            group, node = node_id.split("/")
            topic = f"{_NAMESPACE}/{group}/NCMD/{node}"
            connection.publish(Publication(topic, rebirth_request(_now_ms())))

    def _state(self, *, online: bool) -> Publication | None:
        if not self._state_topic:
            return None
        payload = orjson.dumps({"online": online, "timestamp": self._since_ms})
        return Publication(self._state_topic, payload, qos=1, retain=True)

    def _says_offline(self, delivery: Delivery) -> bool:
        """As the will of an earlier connection does, when the broker notices its end late."""
        if delivery.topic == self._state_topic and not delivery.retained:
            with suppress(ValueError, TypeError, KeyError):
                return not orjson.loads(delivery.payload)["online"]
        return False


def _now_ms() -> int:
    return time.time_ns() // 10**6
