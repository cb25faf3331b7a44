"""One attempt to hand a value to an actuator."""

import asyncio
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from narrows.algorithms.control.events import Delivered, Failed, Send
from narrows.formats.templates import as_json, check_template, fill
from narrows.model.control import Actuator, Mqtt
from narrows.model.errors import NarrowsError
from narrows.runtime.outside import Outside, Refused
from narrows.runtime.settings import Settings
from narrows_controller.journal import Journal

if TYPE_CHECKING:
    from narrows_controller.mqtt import Brokers

_NAMES = ("id", "site", "actuator", "value", "time")


class Delivery:
    def __init__(self, settings: Settings, journal: Journal) -> None:
        self._settings = settings
        self._journal = journal
        self._outside = Outside(settings)
        self._brokers: Brokers | None = None

    def check(self, actuator: Actuator) -> None:
        actuator.address.check_allowed(self._settings.outside_addresses)
        check_template(actuator.address.body, _NAMES)

    async def prepare(self, actuators: Iterable[Actuator]) -> None:
        """For just these. MQTT's library is loaded once one needs it."""
        wanted = [actuator.mqtt for actuator in actuators if actuator.mqtt]
        if wanted and not self._brokers:
            self._brokers = await asyncio.to_thread(self._new_brokers)
        if self._brokers:
            self._brokers.keep(wanted)

    async def attempt(self, name: str, actuator: Actuator, send: Send) -> Delivered | Failed:
        """Nothing goes out before it is on record, or a crash could break the safe rate."""
        try:
            async with asyncio.timeout(send.within_s):
                await self._journal.durable()
                await self._send(name, actuator, send)
        except TimeoutError:
            return Failed("No answer came before it went stale.")
        except NarrowsError as error:
            return Failed(error.detail, for_good=isinstance(error, Refused))
        return Delivered()

    async def aclose(self) -> None:
        await self.prepare([])
        await self._outside.aclose()

    async def _send(self, name: str, actuator: Actuator, send: Send) -> None:
        to, facts = actuator.address, (self._settings.site, name, send.value, datetime.now(UTC))
        values = dict(zip(_NAMES, (send.id, *facts), strict=True))
        body = as_json(values) if to.body is None else fill(to.body, values)
        if isinstance(to, Mqtt):
            assert self._brokers
            to.check_allowed(self._settings.outside_addresses)
            await self._brokers.publish(to, body.content, send.within_s)
        else:
            await self._outside.send(to, body, send.id, to.method)

    def _new_brokers(self) -> "Brokers":
        from narrows_controller.mqtt import Brokers

        return Brokers(self._settings.tls_ca)
