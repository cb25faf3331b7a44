"""A subscription's session at a broker. A message is acknowledged once its outcome is on disk."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from paho.mqtt.reasoncodes import ReasonCode

from narrows.model.errors import BadInput, Unavailable
from narrows.model.subscriptions import Broker
from narrows.runtime.tasks import background, race
from narrows_collector.mqtt.connection import Connection, Dial, Publication
from narrows_collector.mqtt.inbox import MAX_BYTES, Delivery
from narrows_collector.source import Job

_DRAIN_S = 3
_CUT_SHORT = "It was stopped or changed while it could not store. Messages at QoS 0 are lost."
_WAS_FULL = (
    f"{MAX_BYTES // 2**20} MiB of messages were waiting to be stored, so it stopped reading. The "
    "broker may have dropped some."
)


class MqttSession(ABC):
    def __init__(
        self, job: Job, broker: Broker, filters: Sequence[str], *, persistent: bool
    ) -> None:
        self._job = job
        self._version, self._filters, self._persistent = broker.version, list(filters), persistent
        # By packet id, a hash of what was stored after its connection had ended.
        self._unacknowledged: dict[int, int] = {}
        self._is_granted = asyncio.Event()

    async def collect(self) -> None:
        memory, dial = self._job.memory, await self._dial(persistent=self._persistent)
        held = memory.held
        connection = Connection(dial, partial(self._job.progress.gap, _WAS_FULL))
        try:
            if not (resumed := await connection.opened()):
                self._unacknowledged.clear()
                if held.served and self._persistent:
                    self._job.progress.gap("The broker had lost the session, and all its queue.")
            # Before it subscribes, so that no crash leaves a queue that is never ended.
            filters = sorted({*held.filters, *self._filters})
            await memory.update(spec=self._job.spec, client_id=dial.client_id, filters=filters)
            if dropped := [each for each in held.filters if each not in self._filters]:
                connection.unsubscribe(dropped)
            self._begin(resumed=resumed)
            connection.subscribe(self._filters, partial(self._granted, connection))
            await self._pump_and_drain(connection)
        finally:
            self._end(connection)
            await connection.close()

    async def leave(self) -> None:
        dial = await self._dial(persistent=False)
        client_id = self._job.memory.held.client_id or dial.client_id
        connection = Connection(replace(dial, client_id=client_id, will=None))
        try:
            await connection.opened()
        finally:
            await connection.close()

    @abstractmethod
    def _begin(self, *, resumed: bool) -> None:
        """Before a connection's first message."""

    @abstractmethod
    async def _store(self, connection: Connection, deliveries: Sequence[Delivery]) -> None:
        """They are acknowledged when it returns."""

    def _will(self) -> Publication | None:
        return None

    def _subscribed(self, connection: Connection) -> None:  # noqa: B027
        """The broker has taken the filters."""

    def _end(self, connection: Connection) -> None:  # noqa: B027
        """Before hanging up."""

    async def _dial(self, *, persistent: bool) -> Dial:
        job, login = self._job, await self._job.login()
        (address,) = job.spec.addresses
        tls = await asyncio.to_thread(login.tls, job.settings) if address.has_tls else None
        client_id = login.client_prefix + job.memory.key
        return Dial(address, self._version, login, tls, client_id, persistent, self._will())

    def _granted(self, connection: Connection, codes: list[ReasonCode]) -> None:
        verdicts = list(zip(self._filters, codes, strict=False))
        refused = [each for each, code in verdicts if code.is_failure]
        warning = None
        if refused:
            warning = f"The broker refuses {', '.join(refused)}. Let this login read there."
        elif any(code.value == 0 for code in codes):
            warning = "The broker grants only QoS 0, so it will not send anything again."
        if len(refused) == len(self._filters):
            connection.fail(BadInput(str(warning)))
        elif not connection.fault:
            self._job.progress.set("connected")
            self._job.progress.warn(warning)
            self._subscribed(connection)
            self._is_granted.set()

    async def _pump_and_drain(self, connection: Connection) -> None:
        """Messages at QoS 0 will not come again, so a stop first stores those that are here."""
        self._is_granted.clear()
        async with background(self._note_filters()):
            pump = asyncio.create_task(self._pump(connection))
            try:
                await asyncio.shield(pump)
            finally:
                connection.inbox.close()
                await race(pump, asyncio.create_task(asyncio.sleep(_DRAIN_S)))
                if pump.cancelled() and (connection.inbox.has_had_qos_0 or not self._persistent):
                    self._job.progress.gap(_CUT_SHORT)
        raise connection.fault or Unavailable("The connection has ended.")

    async def _note_filters(self) -> None:
        await self._is_granted.wait()
        with suppress(Unavailable):
            await self._job.memory.update(filters=sorted(self._filters), served=self._filters)

    async def _pump(self, connection: Connection) -> None:
        stored = self._unacknowledged
        while batch := await connection.inbox.take():
            fresh = [each for each in batch if not _is_repeat(each, stored)] if stored else batch
            await self._store(connection, fresh)
            connection.acknowledge([each.packet for each in batch if each.packet])
            if connection.has_ended:
                stored |= {each.packet: _mark(each) for each in batch if each.packet}


def _is_repeat(delivery: Delivery, stored: dict[int, int]) -> bool:
    """A broker that has crashed may give the same id to a new message that is equal."""
    return stored.pop(delivery.packet or 0, None) == _mark(delivery) and delivery.is_resent


def _mark(delivery: Delivery) -> int:
    return hash((delivery.topic, delivery.payload))
