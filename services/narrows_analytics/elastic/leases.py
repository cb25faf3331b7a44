"""The hosts that one pipeline holds, and the units that it has paid for them."""

import math
from collections import Counter


class Leases:
    """A unit is paid as it begins. Without one, nothing is paid.

    >>> leases = Leases(unit_s=60)
    >>> leases.begin("a", 100)
    >>> leases.end("a", 170)
    >>> leases.begin("a", 200)
    >>> leases.paid(201)
    Counter({'a': 3})
    """

    def __init__(self, unit_s: float | None) -> None:
        self.since: dict[str, float] = {}
        self._unit_s, self._ended = unit_s, Counter[str]()

    def begin(self, host: str, now: float) -> None:
        self.since[host] = now

    def end(self, host: str, now: float) -> None:
        self._ended[host] += self._units(now - self.since.pop(host))

    def paid(self, now: float) -> Counter[str]:
        running = {host: self._units(now - at) for host, at in list(self.since.items())}
        return self._ended.copy() + Counter(running)

    def _units(self, held_s: float) -> int:
        return math.floor(held_s / self._unit_s) + 1 if self._unit_s else 0
