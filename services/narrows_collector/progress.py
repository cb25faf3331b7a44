"""How each subscription stands: for its status, the site's health and the metrics."""

import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from narrows.runtime.health import Health

log = logging.getLogger(__name__)

Connection = Literal["idle", "connecting", "connected", "disconnected"]

_COUNTS = {
    "messages": "Messages whose outcome is on disk.",
    "rows": "Rows written.",
    "dead_letters": "Payloads and rows that could not be read or stored.",
    "gaps": "Signs that a source has dropped data.",
    "connections": "Connections made.",
}
_LOG_EVERY_S = 60


@dataclass(eq=False)
class Progress:
    """Counts are since the collector started. Only the site's event loop may use it."""

    name: str
    board: "Board"
    connection: Connection = "connecting"
    reason: str | None = None
    held: str | None = None
    """Why what has arrived cannot be stored yet."""
    warning: str | None = None
    """What it goes on without."""
    messages: int = 0
    rows: int = 0
    dead_letters: int = 0
    gaps: int = 0
    connections: int = 0
    last_message: datetime | None = None
    last_dead_letter: str | None = None
    last_gap: str | None = None
    _quiet_until: float = 0

    def set(self, connection: Connection, reason: str | None = None) -> None:
        if connection == "connected" and self.connection != "connected":
            self.connections += 1
        self.connection, self.reason = connection, reason
        if connection != "connected":
            self.warning = None
        self.board.report()

    def hold(self, reason: str | None) -> None:
        if reason != self.held:
            self.held = reason
            self.board.report()

    def warn(self, warning: str | None) -> None:
        self.warning = warning
        self.board.report()

    def took(self, messages: int) -> None:
        if messages:
            self.messages, self.last_message = self.messages + messages, datetime.now(UTC)

    def lettered(self, count: int, reason: str) -> None:
        self.dead_letters, self.last_dead_letter = self.dead_letters + count, reason[-1000:]
        # The reason may quote a private stream, and a parent may read the log.
        self._log("A subscription has dead letters. See its status.")

    def gap(self, reason: str) -> None:
        self.gaps, self.last_gap = self.gaps + 1, reason
        self._log("A subscription may have missed data. See its status.")

    @property
    def fault(self) -> str | None:
        return self.held or (self.reason if self.connection == "disconnected" else self.warning)

    def shown(self) -> dict[str, Any]:
        last = self.last_message and self.last_message.isoformat().replace("+00:00", "Z")
        return {
            "connection": "held" if self.held else self.connection,
            "reason": self.fault or self.reason,
            **{count: getattr(self, count) for count in _COUNTS},
            "last_message": last,
            "last_dead_letter": self.last_dead_letter,
            "last_gap": self.last_gap,
        }

    def _log(self, message: str) -> None:
        if (now := time.monotonic()) >= self._quiet_until:
            self._quiet_until = now + _LOG_EVERY_S
            log.warning(message, extra={"subscription": self.name})


class Board:
    def __init__(self, health: Health) -> None:
        self.by_name: dict[str, Progress] = {}
        self._health = health

    def keep(self, names: list[str]) -> None:
        self.by_name = {name: self.by_name.get(name) or Progress(name, self) for name in names}
        self.report()

    def report(self) -> None:
        faults = [f"{name!r}: {each.fault}" for name, each in self.by_name.items() if each.fault]
        more = f" See GET /v1/subscriptions for {len(faults) - 1} more." if faults[1:] else ""
        self._health.report("subscriptions", faults[0] + more if faults else None)

    def collect(self) -> Iterator[Metric]:
        every, labels = list(self.by_name.values()), ["subscription"]
        for count, meaning in _COUNTS.items():
            counter = CounterMetricFamily(f"narrows_collector_{count}", meaning, labels=labels)
            for each in every:
                counter.add_metric([each.name], getattr(each, count))
            yield counter
        meaning = "1 while it is connected and can store. One that is idle is left out."
        up = GaugeMetricFamily("narrows_collector_up", meaning, labels=labels)
        for each in every:
            if each.connection != "idle":
                up.add_metric([each.name], each.connection == "connected" and not each.held)
        yield up
