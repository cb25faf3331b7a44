"""Takes the keeper's steps in the background, and reports what goes wrong."""

import asyncio
import logging
import time
from itertools import chain

from narrows.algorithms.retention import FULL
from narrows.model.errors import NarrowsError
from narrows.runtime.health import Health
from narrows_datastore.holdings import Holdings
from narrows_datastore.metrics import Metrics
from narrows_datastore.retention.keeper import Keeper, Step

log = logging.getLogger(__name__)

_TICK_S = 1
_REST_S = 10
_STEP_WITHIN_S = 900


class Upkeep:
    def __init__(
        self, holdings: Holdings, keeper: Keeper, metrics: Metrics, health: Health
    ) -> None:
        self._holdings = holdings
        self._store = holdings.store
        self._keeper = keeper
        self._metrics = metrics
        self._health = health
        self._faults: dict[str, tuple[float, str]] = {}
        """By stream, when its last step failed, and why."""

    async def run(self) -> None:
        while True:
            now = time.monotonic()
            resting = {key for key, (at, _) in self._faults.items() if now < at + _REST_S}
            steps = await asyncio.to_thread(self._plan, resting)
            for key in self._faults.keys() - resting - {step.stream for step in steps}:
                del self._faults[key]
            worked = [await self._take(step) for step in steps]
            self._report(is_idle=not steps)
            if any(worked):
                self._holdings.changed.notify()
            else:
                await asyncio.sleep(_TICK_S)

    def _plan(self, resting: set[str]) -> list[Step]:
        store = self._store
        try:
            store.rollups.prune(store.streams)
            store.files.delete_retired()
            if store.streams:
                store.reserve.keep()
            if store.settings.max_data_bytes is not None:
                store.measure_indexes()
        except (NarrowsError, OSError) as error:
            log.warning("Tidying failed: %s", error)
        return self._keeper.steps(self._holdings.rules.retention, resting)

    async def _take(self, step: Step) -> bool:
        try:
            async with asyncio.timeout(_STEP_WITHIN_S):
                worked = await step.take()
        except Exception as error:
            reason = (
                f"The {step.name} of {step.stream!r} failed: {str(error) or 'It took too long.'}"
            )
            log.error("%s", reason, exc_info=not isinstance(error, NarrowsError | TimeoutError))
            self._faults[step.stream] = time.monotonic(), reason
            self._metrics.steps.labels(step.name, "failed").inc()
            return False
        self._faults.pop(step.stream, None)
        self._metrics.steps.labels(step.name, "done").inc(worked)
        return worked

    def _report(self, *, is_idle: bool) -> None:
        failures = (reason for _, reason in self._faults.values())
        faults = chain(self._keeper.faults(self._holdings.rules.retention), failures)
        self._health.report("retention", next(faults, None), quietly=bool(self._faults))
        store, quota = self._store, self._store.usable_bytes
        if quota is None or store.used_bytes - store.log_bytes <= FULL * quota:
            self._health.report("quota", None)
        elif is_idle:
            fault = "Rows nearly fill max_data_bytes, and none may give way. Set a retention."
            self._health.report("quota", fault)
