"""Moves each child's replication thresholds with the site's metrics."""

import asyncio
import logging
from contextlib import suppress

from prometheus_client import Gauge

from narrows.algorithms.replication.steering import steer
from narrows.backends.metrics import MetricSource
from narrows.model.errors import Unavailable
from narrows.model.names import fold
from narrows.model.replication import Steer, Steering
from narrows.runtime.remote import Remote
from narrows.runtime.service import Context
from narrows_manager.publisher import Publisher
from narrows_manager.replication.readings import read_links, read_storage

log = logging.getLogger(__name__)

_LEAST_RATE_WINDOW_S = 60
_BLIND = Steer(reasons=("the metrics cannot be read, so nothing is steered",))


class Steerer:
    def __init__(
        self, context: Context, source: MetricSource, publisher: Publisher[Steering]
    ) -> None:
        self._settings = context.settings
        self._remote = Remote(context.peers)
        self._source = source
        self._publisher = publisher
        self._children: list[str] = []
        self._fault: str | None = None
        self._factors = Gauge(
            "narrows_steering_factor",
            "What a child's replication thresholds are multiplied by.",
            ["site"],
            registry=context.metrics,
        )
        Gauge(
            "narrows_steering_blind",
            "1 while steering lacks its metrics.",
            registry=context.metrics,
        ).set_function(lambda: bool(self._fault))

    async def run(self) -> None:
        while True:
            await asyncio.sleep(self._settings.steering_interval_s)
            with suppress(Unavailable):
                await self._steer()

    async def _steer(self) -> None:
        before = (await self._publisher.current()).children
        try:
            steers, fault = await self._decide(before), None
        except Unavailable as error:
            steers, fault = dict.fromkeys(self._children or before, _BLIND), error.detail
        moved = {fold(child): each for child, each in steers.items() if each != Steer()}
        await self._publisher.publish(Steering(children=moved))

        if fault and not self._fault:
            log.warning("Replication is not steered", extra={"reason": fault})
        self._fault = fault
        self._factors.clear()
        for child, each in steers.items():
            self._factors.labels(child).set(each.factor)
            was = before.get(fold(child), Steer())
            if each.congested != was.congested:
                state = "congested" if each.congested else "no longer congested"
                log.info("A link is %s", state, extra={"child": child})
            if each != _BLIND and (each.factor, each.reasons) != (was.factor, was.reasons):
                facts = {"child": child, "factor": each.factor, "reason": "; ".join(each.reasons)}
                log.info("Replication thresholds have moved", extra=facts)

    async def _decide(self, before: dict[str, Steer]) -> dict[str, Steer]:
        known = set(self._children)
        sites = (await self._remote.sites()).sites
        self._children = children = [site.name for site in sites if site.via == site.name]
        if not children:
            return {}
        window_s = max(_LEAST_RATE_WINDOW_S, 2 * self._settings.steering_interval_s)
        storage = await read_storage(self._source, self._settings.min_free_bytes)
        links = await read_links(self._source, children, window_s)
        # A scrape may be older than the first child's arrival.
        if not links and known:
            raise Unavailable("the broker's metrics are missing")
        return {
            child: steer(link, storage, before.get(fold(child), Steer()))
            for child, link in links.items()
        }
