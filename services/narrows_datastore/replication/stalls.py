"""How long the copying from each child has been wanted without getting anywhere."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from narrows.model.errors import NarrowsError, SiteUnreachable
from narrows_datastore.replication.replica import Origin

# A copy that nobody has tried for this long is no longer wanted.
FORGET_AFTER_S = 600


@dataclass
class _Stall:
    since: float
    failed_at: float | None = None
    attempts: int = 0


class Stalls(Collector):
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._stalls: dict[Origin, _Stall] = {}

    @contextmanager
    def attempt(self, origin: Origin) -> Iterator[Callable[[], None]]:
        """Yields what to call when bytes arrive. They count only if they can be resumed from."""
        stall = self._stalls.get(origin)
        if stall is None or not self._is_wanted(stall):
            stall = self._stalls[origin] = _Stall(self._clock())
        before = stall.since

        def advanced() -> None:
            stall.since = self._clock()

        stall.attempts += 1
        try:
            yield advanced
        except BaseException as error:
            if isinstance(error, NarrowsError) and not isinstance(error, SiteUnreachable):
                stall.since = min(before, stall.since)
            stall.failed_at = self._clock()
            raise
        else:
            stall.since, stall.failed_at = self._clock(), None
        finally:
            stall.attempts -= 1

    def seconds(self) -> dict[str, float]:
        """By child."""
        longest: dict[str, float] = {}
        for (child, _), stall in list(self._stalls.items()):
            stalled_s = self._clock() - stall.since if self._is_wanted(stall) else 0
            longest[child] = max(longest.get(child, 0), stalled_s)
        return longest

    def collect(self) -> Iterator[Metric]:
        family = GaugeMetricFamily(
            "narrows_transfer_stalled_seconds",
            "How long a copy from a child has not advanced.",
            labels=["site"],
        )
        for child, stalled_s in self.seconds().items():
            family.add_metric([child], stalled_s)
        yield family

    def _is_wanted(self, stall: _Stall) -> bool:
        failed_at = -math.inf if stall.failed_at is None else stall.failed_at
        return bool(stall.attempts) or self._clock() - failed_at < FORGET_AFTER_S
