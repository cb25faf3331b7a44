"""Transfers that keep failing, which are left out for a while so that they hold up no other."""

import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from narrows.model.coverage import Ranges
from narrows_datastore.replication.replica import Origin

log = logging.getLogger(__name__)

STRIKES = 3
REST_S = 1800
MAX_ENTRIES = 1000


@dataclass
class Failing:
    origin: Origin
    ranges: Ranges
    reason: str = ""
    strikes: int = 0
    at: float = 0


class SetAside(Collector):
    def __init__(
        self, report: Callable[[str | None], None], clock: Callable[[], float] = time.monotonic
    ) -> None:
        """`report` is told what is wrong, or None once nothing is."""
        self._report = report
        self._clock = clock
        self._failing: dict[tuple[Origin, Ranges], Failing] = {}

    def failed(self, origin: Origin, ranges: Ranges, reason: str, strikes: int = 1) -> None:
        entry = self._failing.pop((origin, ranges), None) or Failing(origin, ranges)
        entry.reason, entry.strikes, entry.at = reason, entry.strikes + strikes, self._clock()
        self._failing[origin, ranges] = entry
        if len(self._failing) > MAX_ENTRIES:
            del self._failing[next(iter(self._failing))]
        if entry.strikes >= STRIKES:
            log.warning("Setting aside commits %s of %r from %r. %s", ranges, *origin[::-1], reason)
        self._tell()

    def arrived(self, origin: Origin, ranges: Ranges) -> None:
        mended = [key for key in self._failing if key[0] == origin and key[1] & ranges]
        for key in mended:
            del self._failing[key]
        if mended:
            self._tell()

    def declined(self, origin: Origin) -> Ranges:
        """After its rest, a transfer gets one more try."""
        resting = (one for one in self.entries() if self._clock() - one.at < REST_S)
        return Ranges.union(one.ranges for one in resting if one.origin == origin)

    def entries(self) -> list[Failing]:
        return [one for one in list(self._failing.values()) if one.strikes >= STRIKES]

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily(
            "narrows_transfers_set_aside", "Transfers that keep failing.", len(self.entries())
        )

    def _tell(self) -> None:
        entries = self.entries()
        self._report(
            f"{len(entries)} set aside, of which the latest is from {entries[-1].origin[0]!r}. "
            f"{entries[-1].reason}"
            if entries
            else None
        )
