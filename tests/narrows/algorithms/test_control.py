"""The arbiter, against a list that is searched for its winner and a device that checks limits."""

import doctest
import itertools
import random

import orjson
import pytest
from pydantic import TypeAdapter

from narrows.algorithms.control import arbiter
from narrows.algorithms.control.arbiter import Arbiter, State
from narrows.algorithms.control.claims import MAX_CLAIMS
from narrows.algorithms.control.events import (
    OVERRIDE,
    Delivered,
    Failed,
    LimitsChanged,
    Offered,
    Released,
    Resolved,
    RulesChanged,
    Send,
    Tick,
)
from narrows.algorithms.control.order import MAX_SERIES
from narrows.model.control import Limits

STATES = TypeAdapter(State)
RANGE = {"min": 0, "max": 100, "default": 50}


class Bench:
    """The arbiter's clock and its device."""

    def __init__(self, **limits):
        self.limits = Limits(**RANGE | limits)
        self.elapsed, self.offset = 0.0, 1e9
        self.arbiter = Arbiter("a", self.limits, State.new("h"), self)
        self.in_flight = None
        self.taken = []
        """The time, id and value of each message that reached the device."""

    def time(self):
        return self.offset + self.elapsed

    def monotonic(self):
        return self.elapsed

    def tell(self, *events):
        actions = [action for event in (*events, Tick()) for action in self.arbiter.handle(event)]
        for send in (action for action in actions if isinstance(action, Send)):
            assert self.in_flight is None
            self.in_flight = send
        return [action.outcome for action in actions if not isinstance(action, Send)]

    def answer(self, *, arrives=True, confirmed=True):
        send, self.in_flight = self.in_flight, None
        if arrives:
            self.taken.append((self.elapsed, send.id, send.value))
        return self.tell(Delivered() if arrives and confirmed else Failed("no answer"))

    def run(self, for_s, *, arrives=True):
        """It is woken only when it asks to be."""
        end = self.elapsed + for_s
        for _ in range(10_000):
            if self.in_flight:
                self.answer(arrives=arrives)
            elif (wait_s := self.arbiter.wake_in_s()) is None or self.elapsed + wait_s > end:
                self.elapsed = end
                return
            else:
                self.elapsed += wait_s + 1e-6
                self.tell()
        raise AssertionError("it never comes to rest")

    def restart(self, after_s=0):
        self.elapsed, self.in_flight = self.elapsed + after_s, None
        state = STATES.validate_json(orjson.dumps(self.arbiter.state))
        self.arbiter = Arbiter("a", self.limits, state, self)
        self.tell()

    def offer(self, holder, priority, value, age_s=0, **more):
        return self.tell(Offered(holder, priority, value, self.time() - age_s, **more))

    def fire(self, firing, value=10, age_s=0, holder="r", **more):
        return self.offer(holder, 8, value, age_s, rule="r", firing=firing, **more)

    @property
    def values(self):
        return [value for _, _, value in self.taken]

    @property
    def holders(self):
        return [claim.holder for claim in self.arbiter.state.held.claims]


def test_the_example_runs():
    assert doctest.testmod(arbiter) == (0, 4)


@pytest.mark.parametrize("seed", range(30))
def test_the_device_follows_the_obvious_winner_despite_repeats_and_restarts(seed):
    rng, bench = random.Random(seed), Bench()
    standing, delivered, expected = [], [], None

    def drop(**like):
        standing[:] = [claim for claim in standing if not like.items() <= claim.items()]

    for step in range(150):
        bench.run(rng.choice([0.01, 1, 7]))
        now, value = bench.time(), rng.choice([*range(0, 101, 10), -1, True, float("nan")])
        is_safe = type(value) is int and value >= 0
        for_s, age_s = rng.choice([None, None, 4.567]), rng.choice([0] * 8 + [31, -31])
        claim = {"value": value, "until": now + (for_s or 1e9)}
        match rng.choice(["fire", "fire", "resolve", "repeat", "command", "release", "restart"]):
            case "fire":
                priority, dry_run = (rule := rng.randrange(4)) // 2 + 7, rule == 0
                more = {"rule": "r", "firing": str(step), "dry_run": dry_run}
                event = Offered(f"r{rule}", priority, value, now - age_s, for_s, **more)
                bench.tell(event)
                delivered += [event] if age_s >= 0 else []
                if is_safe and not (age_s or dry_run):
                    drop(holder=event.holder)
                    standing.append(claim | {"holder": event.holder, "priority": priority})
            case "resolve":
                delivered.append(Resolved(f"r{rng.randrange(4)}", str(step), now))
                bench.tell(delivered[-1])
                drop(holder=delivered[-1].holder)
            case "repeat":
                bench.tell(*rng.sample(delivered, min(len(delivered), 20)))
            case "command":
                holder, priority = rng.choice("xy"), rng.choice([OVERRIDE, 7, 8, 16])
                bench.offer(holder, priority, value, age_s, for_s=for_s)
                if is_safe and not age_s:
                    drop(priority=priority, **({"holder": holder} if priority else {}))
                    standing.append(claim | {"holder": holder, "priority": priority})
            case "release" if rng.random() < 0.7:
                bench.tell(Released("admin", None, OVERRIDE))
                drop(priority=OVERRIDE)
            case "release":
                bench.tell(Released("x", "x", None))
                for priority in (7, 8, 16):
                    drop(holder="x", priority=priority)
            case "restart":
                bench.restart()
        bench.run(0.001)
        live = [claim for claim in reversed(standing) if claim["until"] > bench.time()]
        if live:
            expected = min(live, key=lambda claim: claim["priority"])["value"]
        elif expected is not None:
            expected = RANGE["default"]
        assert (bench.values or [None])[-1] == expected, step
    assert len(bench.values) > 5


@pytest.mark.parametrize("seed", range(40))
def test_no_loss_crash_or_change_of_the_clock_breaks_the_safe_range_or_rate(seed):
    rng = random.Random(seed)
    rate, interval_s = rng.choice([(20, None), (0.7, 2), (None, 1), (300, 0.01)])
    bench = Bench(max_change_per_s=rate, min_interval_s=interval_s, max_age_s=5)
    for _ in range(400):
        bench.elapsed += rng.choice([0, 0.003, 0.2, 1.1])
        if (dice := rng.random()) < 0.2:
            value = rng.uniform(-50, 150)
            bench.offer("x", rng.randrange(4), value, for_s=rng.choice([1, 9]), clamp=True)
        elif dice < 0.25:
            if bench.in_flight and rng.random() < 0.5:
                bench.taken.append((bench.elapsed, bench.in_flight.id, bench.in_flight.value))
            bench.restart()
        elif dice < 0.27 and bench.arbiter.wake_in_s() is not None:
            # It is set back, or else set forward and back again before any restart.
            bench.offset += 1000
            bench.tell()
            bench.offset -= rng.choice([1000, 1500])
        elif bench.in_flight:
            bench.answer(arrives=rng.random() < 0.7, confirmed=rng.random() < 0.7)
        else:
            bench.tell()
    bench.offer("x", OVERRIDE, 33)
    bench.run(10_000)

    assert bench.values[-1] == 33
    assert all(0 <= value <= 100 for value in bench.values)
    for (then, old_id, old), (now, new_id, new) in itertools.pairwise([(-9, "", 50), *bench.taken]):
        if new_id == old_id:
            assert new == old
        else:
            assert now - then >= bench.limits.interval_s - 1e-6
            assert not rate or abs(new - old) <= rate * bench.limits.interval_s + 1e-9


def test_a_ramp_takes_whole_steps_and_turns_where_it_is():
    bench = Bench(max_change_per_s=20)
    bench.offer("x", 8, 5, for_s=1.2)
    bench.run(60)
    assert orjson.dumps(bench.values) == b"[40,30,20,30,40,50]"


@pytest.mark.parametrize(("more", "value"), [({}, 50), ({"until_delivered": True}, 10)])
def test_what_an_outage_has_made_stale_is_never_sent(more, value):
    bench = Bench()
    bench.fire("f", **more)
    bench.offer("waiting", 9, 20)
    bench.run(31, arrives=False)
    bench.run(60)
    assert bench.values == [value]
    assert "waiting" not in bench.holders


def test_a_command_goes_stale_while_the_controller_is_down():
    bench = Bench(default=None)
    bench.offer("x", 8, 10, age_s=20)
    assert bench.in_flight.within_s == 10
    bench.restart(after_s=11)
    bench.run(60)
    assert (bench.values, bench.holders) == ([], [])


def test_waiting_for_the_rate_or_behind_another_makes_nothing_stale():
    bench = Bench(min_interval_s=600)
    bench.offer("x", 8, 10)
    bench.run(1)
    bench.offer("y", 7, 20, for_s=5000)
    bench.offer("z", 8, 30)
    bench.run(10_000)
    assert bench.values == [10, 20, 30]


def test_a_ramp_may_take_longer_than_a_command_stays_fresh():
    bench = Bench(max_change_per_s=0.5)
    bench.offer("x", 8, 0)
    bench.offer("y", 9, 20)
    bench.run(200)
    assert (bench.values[-1], bench.holders) == (0, ["x", "y"])


def test_a_firing_that_its_resolution_has_overtaken_claims_nothing():
    bench = Bench()
    bench.tell(Resolved("r", "b", bench.time()))
    assert bench.fire("a", age_s=1) == ["repeated"]


def test_a_delivered_claim_is_restored_after_an_outage():
    bench = Bench()
    bench.fire("f")
    bench.run(1)
    bench.offer("x", 1, 90)
    bench.run(100, arrives=False)
    bench.run(100)
    assert bench.values == [10, 10]


def test_only_a_command_is_sent_when_the_device_has_its_value():
    bench = Bench()
    for act in (lambda n: bench.fire(n), lambda _: bench.offer("x", 1, 10)):
        for firing in "ab":
            act(firing)
            bench.run(1)
    assert bench.values == [10, 10, 10]


def test_an_earlier_command_never_replaces_a_later():
    bench = Bench()
    bench.offer("x", 8, 10, age_s=1)
    assert bench.offer("x", 8, 20, age_s=2) == ["stale"]


@pytest.mark.parametrize("age_s", [5, 10**6, -(10**6)])
def test_a_resolution_with_any_time_releases_once(age_s):
    bench = Bench()
    bench.fire("a")
    resolution = Resolved("r", "a", bench.time() - age_s)
    assert "released" in bench.tell(resolution)
    assert bench.fire("a")[0] == "repeated"
    bench.run(1)
    bench.fire("b")
    assert bench.tell(resolution) == ["repeated"]
    assert bench.holders == ["r"]


def test_a_clock_that_was_years_ahead_does_not_silence_a_series():
    bench = Bench()
    bench.offset += 1e8
    bench.tell(Resolved("r", "a", bench.time()))
    bench.offset -= 1e8
    assert bench.fire("b")[0] == "claimed"


def test_narrower_limits_clamp_claims_at_once():
    bench = Bench(max_change_per_s=1000)
    bench.fire("f")
    bench.run(1)
    bench.tell(LimitsChanged(Limits(min=40, max=100, default=100, max_change_per_s=1)))
    bench.run(100)
    assert bench.values == [10, 40]


def test_claims_and_marks_are_bounded_and_the_highest_stay():
    bench, many = Bench(), MAX_SERIES + 100
    bench.offer("first", 1, 0)
    fired = [Offered(f"r{n}", 8, 1, bench.time(), rule="r", firing="f") for n in range(many)]
    bench.tell(*fired)
    assert bench.holders == ["first", *(f"r{many - n}" for n in range(1, MAX_CLAIMS))]
    assert len(bench.arbiter.state.held.order.marks) == MAX_SERIES
    assert bench.offer("last", 16, 0) == ["refused"]
    assert bench.tell(fired[0]) == ["repeated"]


@pytest.mark.parametrize("cause", ["outage", "rule's dry run", "site's dry run"])
def test_an_alarm_that_still_holds_acts_once_it_can(cause):
    bench = Bench()
    bench.fire("f", dry_run=cause != "outage")
    bench.run(40, arrives=False)
    if cause == "rule's dry run":
        bench.tell(RulesChanged(frozenset()))
    bench.restart()
    bench.run(10)
    assert 10 not in bench.values
    assert bench.fire("f") == ["repeated"]
    assert bench.fire("f", again=True)[0] == "claimed"
    bench.run(5)
    assert bench.fire("f", again=True) == []
    bench.tell(Resolved("r", "g", bench.time()))
    bench.run(5)
    assert bench.values[-2:] == [10, 50]
    assert bench.fire("f", age_s=6, again=True) == []


@pytest.mark.parametrize("for_s", [None, 2])
def test_a_claim_that_was_released_or_has_expired_is_not_confirmed(for_s):
    bench = Bench()
    bench.fire("f", for_s=for_s)
    bench.run(5)
    bench.tell(Released("admin", None, None))
    bench.run(5)
    assert bench.fire("f", again=True) == []
