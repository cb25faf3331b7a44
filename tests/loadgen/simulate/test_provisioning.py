"""The simulator, against cases worked by hand and against queueing theory."""

import itertools
import json
import math

import numpy as np
import pytest
from click.testing import CliRunner

from narrows.algorithms.provisioning import (
    Host,
    Lease,
    Migrate,
    Release,
    Size,
    Start,
    ThresholdPolicy,
)
from narrows.cli import main
from narrows_loadgen.simulate.provisioning.cloud import Cloud
from narrows_loadgen.simulate.provisioning.loads import LOADS, machines_by_minute
from narrows_loadgen.simulate.provisioning.run import LEVELS, Outcome, run
from narrows_loadgen.simulate.provisioning.scenario import Operator, Scenario
from narrows_loadgen.simulate.provisioning.station import Station


def one_queue(per_s, **more):
    return Scenario((Operator("it", 1, Size(1024), 60 * per_s),), pace=1, slots=1, **more)


def test_a_station_serves_in_order_and_a_removed_slot_finishes_its_item():
    station = Station(lambda count: np.full(count, 4.0))
    station.expect(np.array([3.0, 0, 1, 2, 11, 4]))
    first = station.serve(0, 6, slots=2)
    assert (list(first.done), first.busy, station.queued) == ([4, 5, 8, 9], 11 / 12, 1)
    second = station.serve(6, 20, slots=1)
    assert (list(second.arrived), list(second.done)) == ([4, 11], [13, 17])
    assert second.busy == 11 / 14


@pytest.mark.parametrize(("servers", "per_s"), [(1, 0.6), (4, 2.6)])
def test_compliance_is_that_of_an_m_m_c_queue(servers, per_s):
    last = per_s**servers / math.factorial(servers) / (1 - per_s / servers)
    waits = last / (last + sum(per_s**n / math.factorial(n) for n in range(servers)))  # Erlang C
    rate = servers - per_s

    def late(t):
        after_waiting = (rate * math.exp(-t) - math.exp(-rate * t)) / (rate - 1)
        return (1 - waits) * math.exp(-t) + waits * after_waiting

    outcome = run(one_queue(per_s, shape=1, tick_s=60), [1] * 3000, {"it": servers}, None, seed=1)
    for level in LEVELS:
        assert outcome.compliance(level) == pytest.approx(1 - late(level), abs=0.01)


def test_an_overloaded_queue_leaves_its_backlog_late():
    outcome = run(one_queue(2), [1] * 100, {"it": 1}, None, seed=1)
    assert outcome.items == pytest.approx(12_000, rel=0.03)
    assert outcome.compliance(5) < 0.005


def test_a_policy_finds_the_instances_that_the_load_needs():
    outcome = run(one_queue(10), [1] * 120, {"it": 1}, ThresholdPolicy(), seed=1)
    assert 11 <= 1 + outcome.starts - outcome.stops <= 17
    assert outcome.compliance(5) > 0.9


def test_the_factory_makes_the_items_that_its_ratios_say():
    # Each minute, a machine's 5, 10 and 1 items make 3 measures, 3 for the OEE and 1 report.
    each_minute = 5 + 10 + 1 + 3 + 3 + 1 + (5 / 50 + 10 / 100 + 1 / 300)
    scenario = Scenario()
    outcome = run(scenario, [3] * 20, {one.name: 14 for one in scenario.operators}, None, seed=1)
    assert outcome.items == pytest.approx(each_minute * scenario.pace * 3 * 20, rel=0.02)
    # Nothing waits, so this is the chance that a gamma of shape 4 is within its mean.
    within_mean = 1 - math.exp(-4) * (1 + 4 + 4**2 / 2 + 4**3 / 6)
    assert outcome.compliance(1) == pytest.approx(within_mean, abs=0.005)
    assert scenario.busy_instances(3)["oee"] == pytest.approx(3 * 3 * 110 / 60 * 0.7 / 5)


def test_every_unit_that_is_begun_is_paid():
    outcome = Outcome(50_000, {1: 20_000, 2: 45_000, 5: 50_000}, leases_s=[1, 600, 601, 3601])
    assert [outcome.resource_cost(60 * unit) for unit in (10, 30, 60)] == [11, 18, 30]
    assert [outcome.total_cost(600, level) for level in LEVELS] == [14, 11.5, 11]


def test_an_instance_waits_for_its_host_and_works_until_its_successor_is_ready():
    cloud = Cloud([Host("a", Size()), Host("b", Size())], boot_s=60, start_s=20)

    def working_at(now):
        cloud.advance(now)
        return [one.host for one in cloud.instances.values() if one.state != "starting"]

    cloud.apply(0, [Lease("a"), Lease("b"), Start("it", "a")])
    assert (working_at(79), working_at(80)) == ([], ["a"])
    cloud.apply(100, [Migrate(*cloud.instances, "b")])
    assert (working_at(119), working_at(120)) == (["a"], ["b"])
    cloud.apply(130, [Release("a")])
    assert cloud.leases_s(500) == [130, 500]


def test_the_loads_have_their_shapes():
    stepwise, two_level, walk = (machines_by_minute(load, 200, 1, seed=3) for load in LOADS)
    assert stepwise[:14] == [2, 3, 4, 5, 6, 7, 8, 7, 6, 5, 4, 3, 2, 3]
    assert two_level[:9] == [2, 2, 2, 2, 8, 8, 8, 8, 2]
    assert {b - a for a, b in itertools.pairwise(walk)} == {-1, 0, 1}
    assert min(walk) >= 2 and max(walk) <= 8
    assert walk != machines_by_minute("random-walk", 200, 1, seed=4)


def simulate(*flags):
    short = ["--load", "two-level", "--minutes", "8", "--step", "1", "--unit", "10", "--runs", "1"]
    return CliRunner().invoke(main, ["simulate", "provisioning", *short, *flags])


def test_the_command_is_seeded_and_its_table_has_the_figures_of_its_json():
    printed = simulate("--json").output
    assert printed == simulate("--json").output != simulate("--json", "--seed", "1").output
    result = json.loads(printed)["loads"]["two-level"]
    rows = {row["policy"]: row for row in result["rows"]}
    under, over, billed = rows["fixed-under"], rows["fixed-over"], rows["billing-unit"]
    assert under["resource_cost"] < over["resource_cost"]
    assert under["compliance"]["5"] < 0.9 < over["compliance"]["5"]
    saved = 1 - billed["total_cost"]["2"] / rows["threshold"]["total_cost"]["2"]
    assert result["savings"]["10"]["threshold"]["2"] == pytest.approx(saved)
    line = f"10 min fixed-over {over['resource_cost']:.0f} {over['compliance']['1']:.0%}"
    assert line in " ".join(simulate().output.split())


@pytest.mark.parametrize(
    "flags", [("--unit", "0"), ("--seed", "-1"), ("--target-cpu", "nan"), ("--load", "flat")]
)
def test_a_wrong_flag_is_refused_by_name(flags):
    result = simulate(*flags)
    assert result.exit_code == 2
    assert flags[0] in result.output
