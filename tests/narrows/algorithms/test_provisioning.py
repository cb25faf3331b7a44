"""The policies, on cases worked by hand and against seeded random readings."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from narrows.algorithms.provisioning import (
    BillingUnitPolicy,
    Box,
    Host,
    Instance,
    Lease,
    Migrate,
    Release,
    Size,
    Start,
    Stop,
    ThresholdPolicy,
    Thresholds,
)
from narrows_loadgen.simulate.provisioning.cloud import Cloud

AT_ONCE = Thresholds(calm_s=0, settle_s=0)
UNIT_S, NOTICE_S = 600, 120
POLICIES = {
    "threshold": ThresholdPolicy,
    "billing-unit": lambda thresholds=None: BillingUnitPolicy(UNIT_S, thresholds),
}
both = pytest.mark.parametrize("make", POLICIES.values(), ids=POLICIES)


def box(name="a", queued=0, cpu=0.6, **more):
    return Box(name, queued, 150, cpu, **{"most": 8} | more)


def hosts(*leased_at, cpu=4):
    return [Host(f"h{n}", Size(cpu), since) for n, since in enumerate(leased_at)]


def placed(*on_each):
    """Each letter is an instance of that box, whose id has its host and place."""
    return [
        Instance(f"{name}{n}{place}", name, f"h{n}")
        for n, names in enumerate(on_each)
        for place, name in enumerate(names)
    ]


@both
@pytest.mark.parametrize(
    ("readings", "starts"),
    [
        ({"queued": 149, "cpu": 0.9}, 0),
        ({"queued": 150}, 1),
        ({"cpu": 0.91}, 1),
        ({"queued": 300}, 2),
        ({"queued": 10**6}, 3),
        ({"queued": 10**6, "most": 4}, 1),
        ({"queued": 1, "response_s": 3, "response_limit_s": 2}, 1),
        ({"queued": 0, "response_s": 3, "response_limit_s": 2}, 0),
    ],
)
def test_a_box_grows_past_a_threshold(make, readings, starts):
    decision = make().decide(0, [box(**readings)], placed("aaa"), hosts(0, cpu=8))
    assert decision.actions == (Start("a", "h0"),) * starts
    assert not decision.starved


@both
def test_it_waits_for_what_is_starting_and_for_a_backlog_that_drains(make):
    policy, two = make(), placed("aa")
    starting = [two[0], replace(two[1], state="starting")]
    story = [(0, 900, starting), (5, 990, two), (10, 800, two), (20, 600, two), (30, 590, two)]
    starts = [
        len(policy.decide(now, [box(queued=queued, cpu=1)], seen, hosts(0)).actions)
        for now, queued, seen in story
    ]
    assert starts == [0, 0, 0, 0, 2]


@both
def test_a_box_starves_only_when_it_can_have_no_more(make):
    def starved(instances, machines, **more):
        return make().decide(0, [box(queued=150, **more)], instances, machines).starved

    assert starved(placed("aaaa"), hosts(0)) == {"a"}
    assert starved(placed("aa"), hosts(0), most=2) == {"a"}
    assert starved([], hosts(None), size=Size(cpu=5)) == {"a"}
    assert not starved(placed("aaaa"), hosts(0, None))
    assert not starved([*placed("aaa"), Instance("new", "a", "h0", "starting")], hosts(0))


@both
def test_a_spare_instance_makes_room_before_a_host_is_leased(make):
    boxes = [box("a", queued=150), box("b", cpu=0.3)]
    decision = make(AT_ONCE).decide(10, boxes, placed("aabb"), hosts(0, None))
    assert decision.actions == (Stop("b02"), Start("a", "h0"))


@both
def test_what_a_lost_host_had_is_replaced_and_a_removed_box_stops(make):
    decision = make().decide(0, [box()], placed("b", "a"), hosts(0))
    assert decision.actions == (Stop("b00"), Start("a", "h0"))


@both
def test_a_box_with_no_instance_wakes_for_one_row(make):
    assert not make().decide(0, [box(least=0, cpu=0)], [], hosts(None)).actions
    woken = make().decide(0, [box(least=0, cpu=0, queued=1)], [], hosts(None))
    assert woken.actions == (Lease("h0"), Start("a", "h0"))


@both
@pytest.mark.parametrize(
    ("readings", "stopped"),
    [({"cpu": 0.6}, "xy"), ({"cpu": 0.8}, "x"), ({"least": 4}, ""), ({"queued": 150}, "")],
)
def test_what_fails_to_start_is_kept_only_while_it_is_needed(make, readings, stopped):
    failing = [Instance(key, "a", "h1", "starting", has_failed=True) for key in "xy"]
    seen = [box(**readings)], placed("aa") + failing, hosts(0, 0, cpu=2)
    released = [Release("h1")] if stopped == "xy" else []
    assert make(AT_ONCE).decide(UNIT_S - 1, *seen).actions == (*map(Stop, stopped), *released)


def test_thresholds_shrink_after_a_calm_minute_from_the_emptiest_host():
    policy, seen = ThresholdPolicy(), (placed("aaa", "a"), hosts(0, 0))
    actions = [policy.decide(now, [box(cpu=0.5)], *seen).actions for now in (0, 59, 60)]
    assert actions == [(), (), (Stop("a10"), Release("h1"))]


def test_a_host_is_emptied_and_released_only_as_its_unit_ends():
    policy, machines = BillingUnitPolicy(UNIT_S, AT_ONCE), hosts(0, 300)
    boxes, instances = [box("a", cpu=0.1), box("b")], placed("ab", "a")
    assert not policy.decide(479, boxes, instances, machines).actions
    ending = policy.decide(480, boxes, instances, machines)
    assert ending.actions == (Stop("a00"), Migrate("b01", "h1"))
    moving = [Instance("b01", "b", "h0", "leaving"), Instance("new", "b", "h1", "starting")]
    assert not policy.decide(490, boxes, [instances[2], *moving], machines).actions
    assert policy.decide(500, boxes, placed("", "ab"), machines).actions == (Release("h0"),)


@pytest.mark.parametrize(("others", "movable"), [("aaa", True), ("a", False)])
def test_nothing_migrates_from_a_host_that_cannot_be_emptied(others, movable):
    boxes = [box("a", least=len(others)), box("b", movable=movable), box("c")]
    policy = BillingUnitPolicy(UNIT_S, AT_ONCE)
    assert not policy.decide(500, boxes, placed("bc", others), hosts(0, 300)).actions


def check(action, now, cloud, boxes, is_billed):
    """Carries out one action, and checks the hosts as they then are."""
    match action:
        case Lease(host):
            assert cloud.hosts[host].leased_at is None
        case Release(host) if is_billed:
            assert (now - cloud.hosts[host].leased_at) % UNIT_S >= UNIT_S - NOTICE_S
        case Migrate(key, target):
            old = cloud.instances[key]
            assert is_billed and boxes[old.box].movable and old.state == "ready"
            assert target != old.host
            assert (now - cloud.hosts[old.host].leased_at) % UNIT_S >= UNIT_S - NOTICE_S
    cloud.apply(now, [action])
    for name, host in cloud.hosts.items():
        sizes = [boxes[one.box].size for one in cloud.instances.values() if one.host == name]
        assert host.leased_at is not None or not sizes
        assert sum(size.cpu for size in sizes) <= host.capacity.cpu
        assert sum(size.memory for size in sizes) <= host.capacity.memory


@pytest.mark.parametrize("name", POLICIES)
def test_no_readings_break_a_bound_and_calm_gives_back_what_they_took(name):
    done = Counter()
    for seed in range(25):
        chance, policy = random.Random(seed), POLICIES[name]()
        pick = chance.randint
        machines = [Host(f"h{n}", Size(pick(8, 12), pick(8, 12))) for n in range(pick(3, 6))]
        cloud = Cloud(machines, boot_s=pick(0, 60), start_s=pick(0, 30))
        boxes = {
            key: box(key, least=pick(0, 1), most=pick(1, 9), size=Size(pick(1, 3), pick(0, 3)))
            for key in "abcd"
        }
        boxes["d"] = replace(boxes["d"], movable=False)
        for now in range(0, 6000, 20):
            for key, one in boxes.items():
                if now >= 4000 or chance.random() < 0.05:
                    boxes[key] = replace(one, queued=0, cpu=0)
                elif chance.random() < 0.05:
                    boxes[key] = replace(one, queued=pick(0, 600), cpu=chance.random())
            cloud.advance(now)
            seen = list(cloud.instances.values()), list(cloud.hosts.values())
            decision = policy.decide(now, list(boxes.values()), *seen)
            for action in decision.actions:
                check(action, now, cloud, boxes, name == "billing-unit")
            staying = Counter(i.box for i in cloud.instances.values() if i.state != "leaving")
            assert all(one.least <= staying[key] <= one.most for key, one in boxes.items())
            assert not decision.starved & {a.box for a in decision.actions if isinstance(a, Start)}
            done["starved"] += len(decision.starved)
        assert all(staying[key] == one.least for key, one in boxes.items())
        leased = {key for key, host in cloud.hosts.items() if host.leased_at is not None}
        assert leased == {one.host for one in cloud.instances.values()}
        done += cloud.counts
    assert done["starved"] and done[Release] and done[Stop]
    assert bool(done[Migrate]) == (name == "billing-unit")
