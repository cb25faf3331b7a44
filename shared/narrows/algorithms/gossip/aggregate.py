"""What is worked out from the sites' values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Aggregate:
    count: int = 0
    sum: float = 0.0
    avg: float | None = None
    min: float | None = None
    max: float | None = None
    stddev: float | None = None
    """Of the population."""

    @classmethod
    def of(cls, values: Sequence[float]) -> Self:
        """It does not depend on their order, so sites that have the same agree to the last bit."""
        if not (count := len(values)):
            return cls()
        total, least, most = math.fsum(values), min(values), max(values)
        mean = min(max(total / count, least), most)
        spread = math.sqrt(math.fsum([(value - mean) ** 2 for value in values]) / count)
        return cls(count, total, mean, least, most, spread)
