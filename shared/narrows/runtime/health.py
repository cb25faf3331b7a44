"""What one process knows to be degraded."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager
from typing import Any

from prometheus_client import CollectorRegistry, Gauge

from narrows.model.errors import NarrowsError
from narrows.runtime.tasks import background

log = logging.getLogger(__name__)

CHECK_EVERY_S = 2


class Health:
    def __init__(self, metrics: CollectorRegistry) -> None:
        self.degraded: dict[str, str] = {}
        """By component, the cause and the remedy."""
        self.broken = False
        """Only a restart will mend it."""
        self._gauge = Gauge(
            "narrows_degraded",
            "1 while a component is out of use.",
            ["component"],
            registry=metrics,
        )

    def report(self, component: str, fault: str | None, *, quietly: bool = False) -> None:
        if not quietly and fault and component not in self.degraded:
            log.warning("Degraded", extra={"component": component, "reason": fault})
        elif not quietly and not fault and component in self.degraded:
            log.info("Recovered", extra={"component": component})
        others = {name: why for name, why in self.degraded.items() if name != component}
        self.degraded = others | {component: fault} if fault else others
        self._gauge.labels(component).set(bool(fault))

    async def watch(self, component: str, check: Callable[[], Awaitable[object]]) -> None:
        """`check` raises a NarrowsError, within seconds, while the component does not work."""
        self.report(component, None)
        while True:
            try:
                await check()
            except NarrowsError as error:
                self.report(component, error.detail)
            else:
                self.report(component, None)
            await asyncio.sleep(CHECK_EVERY_S)

    def vital(
        self, service: str, *loops: Coroutine[Any, Any, None]
    ) -> AbstractAsyncContextManager[None]:
        """`background`, for loops without which `service` is not healthy."""

        def failed() -> None:
            self.broken = True
            self.report(
                service, f"A part of the {service} has failed. See its log, and restart it."
            )

        return background(*loops, on_failure=failed)
