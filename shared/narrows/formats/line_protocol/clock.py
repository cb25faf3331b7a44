"""Timestamps in a request's precision, as microseconds and a remainder."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from narrows.formats.rows.epochs import ticks_per_second
from narrows.model.batch import MAX_TIME_US, MIN_TIME_US
from narrows.model.errors import BadInput

_UNIT_NS = {
    "n": 1,
    "ns": 1,
    "u": 10**3,
    "us": 10**3,
    "ms": 10**6,
    "s": 10**9,
    "m": 60 * 10**9,
    "h": 3600 * 10**9,
    "nanosecond": 1,
    "microsecond": 10**3,
    "millisecond": 10**6,
    "second": 10**9,
    "auto": 1,
}


@dataclass(frozen=True)
class Clock:
    precision: str
    unit_ns: int
    arrival_us: int
    """The time of a line that states none. The site's own nanoseconds are not worth a column."""
    earliest: int
    latest: int

    @classmethod
    def of(cls, precision: str, arrival_ns: int) -> Self:
        if precision not in _UNIT_NS:
            raise BadInput(
                f"There is no precision {precision[:20]!r}. Use ns, us, ms, s, m, h or auto."
            )
        unit_ns = _UNIT_NS[precision]
        earliest = max(-(-MIN_TIME_US * 1000 // unit_ns), -(2**63) + (precision == "auto"))
        latest = min(MAX_TIME_US * 1000 // unit_ns, 2**63 - 1)
        return cls(precision, unit_ns, arrival_ns // 1000, earliest, latest)

    def in_nanoseconds(self, stamp: int) -> int:
        if self.precision == "auto":
            return stamp * (10**9 // int(ticks_per_second(np.array(stamp), None)))
        return stamp * self.unit_ns

    def split(self, stamps: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Microseconds and nanoseconds of stamps from `earliest` to `latest`."""
        if self.precision == "auto":
            stamps = stamps * (10**9 // ticks_per_second(stamps, None))
        if self.unit_ns == 1:
            micros = stamps // 1000
            return micros, stamps - micros * 1000
        return stamps * (self.unit_ns // 1000), np.zeros_like(stamps)
