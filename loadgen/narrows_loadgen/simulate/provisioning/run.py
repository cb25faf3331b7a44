"""One policy against one load."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from narrows.algorithms.provisioning import Box, Host, Migrate, Policy, Start, Stop, ThresholdPolicy
from narrows_loadgen.simulate.provisioning.cloud import Cloud
from narrows_loadgen.simulate.provisioning.scenario import Operator, Scenario
from narrows_loadgen.simulate.provisioning.station import Served, Station, Times

LEVELS = 1, 2, 5
"""An item complies at each of these if it took at most so many times the response time."""
# Slide 65.
HOST_S_PER_COST, LATE_ITEMS_PER_COST = 600, 10_000
_MOST_INSTANCES = 1000


@dataclass
class Outcome:
    items: int = 0
    """Counted once at each operator that they reach."""
    in_time: dict[int, int] = field(default_factory=lambda: dict.fromkeys(LEVELS, 0))
    leases_s: list[float] = field(default_factory=list)
    starts: int = 0
    stops: int = 0
    migrations: int = 0

    def resource_cost(self, unit_s: float) -> float:
        """Each unit that a lease has begun is paid in full."""
        units = sum(max(1, math.ceil(lease_s / unit_s)) for lease_s in self.leases_s)
        return units * unit_s / HOST_S_PER_COST

    def compliance(self, level: int) -> float:
        return self.in_time[level] / self.items if self.items else 1.0

    def total_cost(self, unit_s: float, level: int) -> float:
        return self.resource_cost(unit_s) + (self.items - self.in_time[level]) / LATE_ITEMS_PER_COST


def run(
    scenario: Scenario,
    machines: Sequence[int],
    first: Mapping[str, int],
    policy: Policy | None,
    seed: int,
) -> Outcome:
    """Begins with the `first` instances, and keeps to them if there is no policy.

    `machines` is by minute. With one seed, every policy gets the same items from the sensors.
    """
    sensors, *draws = np.random.default_rng(seed).spawn(1 + len(scenario.operators))
    stations = {
        one.name: Station(partial(_durations, draw, scenario.shape, one.duration_s))
        for one, draw in zip(scenario.operators, draws, strict=True)
    }
    cloud, outcome, end_s = _warm_cloud(scenario, first), Outcome(), 60 * len(machines)
    taken = dict.fromkeys(stations, 0)
    for tick in range(math.ceil(end_s / scenario.tick_s)):
        since, until = tick * scenario.tick_s, min(end_s, (tick + 1) * scenario.tick_s)
        at_work, boxes = cloud.at_work(), []
        for one in scenario.operators:
            station = stations[one.name]
            expected = scenario.sensed_per_s(one, machines[int(since // 60)]) * (until - since)
            station.expect(sensors.uniform(since, until, sensors.poisson(expected)))
            served = station.serve(since, until, at_work[one.name] * scenario.slots)
            for name, every in one.sends.items():
                stations[name].expect(served.done[(-taken[one.name] - 1) % every :: every])
            taken[one.name] += len(served.done)
            _judge(outcome, one, served)
            boxes.append(replace(_box(scenario, one), queued=station.queued, cpu=served.busy))
        cloud.advance(until)
        if policy and until < end_s:
            seen = list(cloud.instances.values()), list(cloud.hosts.values())
            cloud.apply(until, policy.decide(until, boxes, *seen).actions)
    return replace(
        outcome,
        items=sum(taken.values()) + sum(station.queued for station in stations.values()),
        leases_s=cloud.leases_s(end_s),
        starts=cloud.counts[Start],
        stops=cloud.counts[Stop],
        migrations=cloud.counts[Migrate],
    )


def _durations(draw: np.random.Generator, shape: float, mean_s: float, count: int) -> Times:
    return draw.gamma(shape, mean_s / shape, count)


def _box(scenario: Scenario, operator: Operator) -> Box:
    return Box(operator.name, 0, scenario.queue_limit, 0, most=_MOST_INSTANCES, size=operator.size)


def _warm_cloud(scenario: Scenario, first: Mapping[str, int]) -> Cloud:
    hosts = [Host(f"host-{number}", scenario.host) for number in range(scenario.hosts)]
    cloud = Cloud(hosts, scenario.boot_s, scenario.start_s)
    boxes = [replace(_box(scenario, one), least=first[one.name]) for one in scenario.operators]
    cloud.apply(0, ThresholdPolicy().decide(0, boxes, [], hosts).actions)
    cloud.warm_up()
    return cloud


def _judge(outcome: Outcome, operator: Operator, served: Served) -> None:
    took_s = served.done - served.arrived
    for level in LEVELS:
        outcome.in_time[level] += int((took_s <= level * operator.duration_s).sum())
