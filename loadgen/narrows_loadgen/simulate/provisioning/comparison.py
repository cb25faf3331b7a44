"""Every way of provisioning against one load, over several seeds."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, pstdev

from narrows.algorithms.provisioning import BillingUnitPolicy, ThresholdPolicy, Thresholds
from narrows_loadgen.simulate.provisioning.run import LEVELS, Outcome, run
from narrows_loadgen.simulate.provisioning.scenario import Scenario

FIXED_CPU = 0.7
"""How busy the fixed instances, and a policy's first ones, are at the load that they are for."""
IDLE_CPU = 0.2
"""The target at which one of two instances stops when both are under VISP's 10% of CPU."""
BASELINES = "threshold", "threshold-idle"


@dataclass(frozen=True)
class Row:
    """Means over the runs. Each dict is by the multiple of the response time."""

    unit_minutes: int
    policy: str
    resource_cost: float
    compliance: dict[int, float]
    total_cost: dict[int, float]
    total_cost_sd: dict[int, float]
    items: float
    starts: float
    stops: float
    migrations: float


def compare(
    scenario: Scenario,
    loads: Mapping[int, Sequence[int]],
    units_minutes: Sequence[int],
    thresholds: Thresholds,
) -> list[Row]:
    """`loads` has the machines in each minute, by the seed of each run."""
    outcomes: dict[tuple[int, str], list[Outcome]] = {}
    idle = replace(thresholds, target_cpu=IDLE_CPU)
    for seed, machines in loads.items():
        first, mean, peak = (
            _sized_for(scenario, level) for level in (machines[0], fmean(machines), max(machines))
        )
        # These do the same whatever the unit, which only changes their bill.
        heedless = {
            "fixed-under": run(scenario, machines, mean, None, seed),
            "fixed-over": run(scenario, machines, peak, None, seed),
            "threshold": run(scenario, machines, first, ThresholdPolicy(thresholds), seed),
            "threshold-idle": run(scenario, machines, first, ThresholdPolicy(idle), seed),
        }
        for unit in units_minutes:
            policy = BillingUnitPolicy(60 * unit, thresholds)
            every = heedless | {"billing-unit": run(scenario, machines, first, policy, seed)}
            for name, outcome in every.items():
                outcomes.setdefault((unit, name), []).append(outcome)
    return [_row(unit, name, runs) for (unit, name), runs in outcomes.items()]


def savings(rows: Sequence[Row]) -> dict[int, dict[str, dict[int, float]]]:
    """By unit, baseline and level, the share of the baseline's cost that billing-unit saves."""
    costs = {(row.unit_minutes, row.policy): row.total_cost for row in rows}
    return {
        unit: {
            name: {level: 1 - cost[level] / costs[unit, name][level] for level in LEVELS}
            for name in BASELINES
        }
        for (unit, policy), cost in costs.items()
        if policy == "billing-unit"
    }


def _sized_for(scenario: Scenario, machines: float) -> dict[str, int]:
    busy = scenario.busy_instances(machines)
    return {name: max(1, math.ceil(count / FIXED_CPU)) for name, count in busy.items()}


def _row(unit: int, policy: str, runs: Sequence[Outcome]) -> Row:
    totals = {level: [one.total_cost(60 * unit, level) for one in runs] for level in LEVELS}
    return Row(
        unit_minutes=unit,
        policy=policy,
        resource_cost=fmean(one.resource_cost(60 * unit) for one in runs),
        compliance={level: fmean(one.compliance(level) for one in runs) for level in LEVELS},
        total_cost={level: fmean(costs) for level, costs in totals.items()},
        total_cost_sd={level: pstdev(costs) for level, costs in totals.items()},
        items=fmean(one.items for one in runs),
        starts=fmean(one.starts for one in runs),
        stops=fmean(one.stops for one in runs),
        migrations=fmean(one.migrations for one in runs),
    )
