"""When rows are due, and when a failed request is tried again. Nothing here reads a clock."""

import random
from dataclasses import dataclass

from narrows.model.errors import NarrowsError

_TICKS_PER_S = 10
_FIRST_RETRY_S = 0.1
_LONGEST_RETRY_S = 5.0


@dataclass(frozen=True)
class Pace:
    """Rows fall due ten times a second, however the site answers. Times count from the start."""

    rate: int

    def due(self, elapsed_s: float) -> int:
        """How many rows are due by then."""
        return int(elapsed_s * _TICKS_PER_S) * self.rate // _TICKS_PER_S

    def time_s(self, rows: int) -> float:
        """When that many rows are due."""
        return -(-rows * _TICKS_PER_S // self.rate) / _TICKS_PER_S


def retry_wait_s(failures: int, error: NarrowsError) -> float:
    """After this many failures in a row: jittered doubling, and never less than Retry-After."""
    longest_s = min(_FIRST_RETRY_S * 2.0 ** min(failures - 1, 16), _LONGEST_RETRY_S)
    return max(random.uniform(longest_s / 2, longest_s), float(error.facts.get("retry_after_s", 0)))
