"""VISP's manufacturing scenario, and what is assumed where Hochreiner's slides are silent."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from narrows.algorithms.provisioning import Size


@dataclass(frozen=True)
class Operator:
    name: str
    duration_s: float
    """The mean time that an item takes without waiting, which is also its response time."""
    size: Size
    sensed_per_min: float = 0
    """Items from each machine's sensor."""
    sends: Mapping[str, int] = field(default_factory=dict)
    """To each of these later operators, one item for so many that it takes."""


_MEASURES = {"performance": 1, "availability": 1, "quality": 1}
# Slides 9, 98 and 100. Sizes are in CPU shares and MB.
MANUFACTURING = (
    Operator("filter-availability", 0.6, Size(131, 524), 5, {"inform-user": 50}),
    Operator("monitor-temperature", 0.6, Size(65, 440), 10, {"inform-user": 100}),
    Operator("distribute", 1.5, Size(660, 452), 1, _MEASURES),
    Operator("performance", 0.75, Size(100, 430), sends={"oee": 1}),
    Operator("availability", 0.75, Size(83, 502), sends={"oee": 1}),
    Operator("quality", 0.75, Size(77, 527), sends={"oee": 1}),
    Operator("oee", 0.7, Size(46, 464), sends={"report": 3}),
    Operator("report", 1.3, Size(47, 452), sends={"inform-user": 300}),
    Operator("inform-user", 0.5, Size(74, 466)),
)


@dataclass(frozen=True)
class Scenario:
    operators: tuple[Operator, ...] = MANUFACTURING
    queue_limit: int = 150
    # The rest is assumed. The first three give about the items, instances and hosts of the slides.
    pace: float = 110
    """How many times faster than their stated rates the sensors send."""
    slots: int = 5
    """The items that an instance works on at once."""
    host: Size = field(default_factory=lambda: Size(4096, 4096))
    hosts: int = 20
    shape: float = 4
    """Of the gamma distribution of durations. 1 is exponential."""
    boot_s: float = 60
    start_s: float = 20
    tick_s: float = 10
    """The time between two decisions."""

    def sensed_per_s(self, operator: Operator, machines: float) -> float:
        return operator.sensed_per_min / 60 * self.pace * machines

    def busy_instances(self, machines: float) -> dict[str, float]:
        """How many instances of each operator so many machines keep at work all the time."""
        rates = {one.name: self.sensed_per_s(one, machines) for one in self.operators}
        for one in self.operators:
            for name, every in one.sends.items():
                rates[name] += rates[one.name] / every
        return {one.name: rates[one.name] * one.duration_s / self.slots for one in self.operators}
