"""The control loop, closed round a simulated site."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np
import pytest

from narrows.algorithms.shedding.inference import Counts, Reading, TaskReading
from narrows.algorithms.shedding.loop import HOLD_S, Loop
from narrows.algorithms.shedding.planning import Aims
from narrows.model.shedding import Shedding

INTERVAL_S = 5


@dataclass
class Stage:
    to: dict
    row_s: float = 0
    role: str = "rows"
    sheds: str = "any"
    cpu: float = 0
    """The share of its work that is on a core."""
    gives: float | None = None
    """Rows a second, of a source or a barrier."""
    queued_s: float = 0


class Site:
    """One pipeline, whose stages are in order. Each interval's figures are off by some noise."""

    def __init__(self, stages, policy="two-pass", cores=math.inf, curves=None, noise=0.0):
        self.stages, self.cores, self.noise = stages, cores, noise
        self.aims = {"p": Aims(Shedding(policy=policy), 5, curves or {})}
        self.loop, self.now_s, self.drops = Loop(), 0, None
        self._random = np.random.default_rng(5)
        self.restart("first")
        self.step()

    def restart(self, run):
        self.run, self._began = run, self.now_s
        self._totals = defaultdict(lambda: np.zeros(len(Counts._fields)))
        self._sent = defaultdict(Counter)

    @property
    def keep(self):
        return self.drops.keep if self.drops else {}

    def work(self, seconds):
        self.now_s += seconds
        arriving = Counter()
        for name, stage in self.stages.items():
            given = (stage.gives or 0) * seconds * self._off()
            rows = given if stage.role == "source" else arriving[name]
            kept = rows * self.keep.get(name, 1)
            out, work_s = (
                given if stage.role == "window" else kept,
                kept * stage.row_s * self._off(),
            )
            offered = given, seconds * bool(given)
            self._totals[name] += (
                rows,
                rows - kept,
                out,
                work_s,
                work_s,
                work_s * stage.cpu,
                *offered,
            )
            for to, share in stage.to.items():
                arriving[to] += (sent := out * share * self._off() ** (share < 1))
                self._sent[name][to] += sent

    def reading(self):
        tasks = {
            name: TaskReading(
                name,
                one.role,
                one.sheds,
                Counts(*self._totals[name].tolist()),
                one.queued_s,
                {to: self._sent[name][to] for to in one.to},
            )
            for name, one in self.stages.items()
        }
        return Reading(self.run, self.now_s - self._began, tasks)

    def step(self, seconds=INTERVAL_S, seen=lambda reading: reading, others=None):
        self.work(seconds)
        readings = {"p": reading} if (reading := seen(self.reading())) else {}
        plans = self.loop.step(self.now_s, readings | (others or {}), self.aims, self.cores)
        self.drops = plans.get("p")
        return self.keep

    def _off(self):
        return self._random.normal(1, self.noise)


def keyed(row_s=0.003, rate=800):
    reduces = {name: Stage({"out": 1}, 0.003) for name in ("r1", "r2", "r3")}
    reduces["r1"].row_s = row_s
    source = Stage(dict.fromkeys(reduces, 1 / 3), role="source", gives=rate)
    return {"src": source, **reduces, "out": Stage({}, 0.0005, "output")}


def near(**shares):
    return pytest.approx(shares, rel=0.06)


@pytest.mark.parametrize("onset_s", [0.1, 1, 2.5, 4, 4.9])
@pytest.mark.parametrize(
    ("policy", "task"), [("source", "src"), ("two-pass", "r1"), ("mera", "r1")]
)
def test_it_settles_in_three_intervals_stays_there_and_lets_go(policy, task, onset_s):
    site = Site(keyed(), policy, noise=0.01)
    assert [site.step() for _ in range(5)] == [{}] * 5
    site.work(onset_s)
    site.stages["r1"].row_s = 0.006
    site.step(INTERVAL_S - onset_s)
    site.step()
    plans = [site.step() for _ in range(50)]
    assert plans == [near(**{task: 150 / (800 / 3)})] * 50
    assert len({plan[task] for plan in plans}) <= 2
    site.work(onset_s)
    site.stages["r1"].row_s = 0.003
    site.step(INTERVAL_S - onset_s)
    assert [site.step() for _ in range(5)] == [{}] * 5


def test_a_load_at_the_edge_of_the_headroom_does_not_flap():
    site = Site(keyed(rate=900), noise=0.01)
    assert [site.step() for _ in range(100)] == [{}] * 100


def test_it_follows_the_input_rate_and_forgets_rows_that_have_stopped():
    site = Site(keyed(rate=1800))
    assert site.step() == near(src=0.5)
    site.stages["src"].gives = 10**9
    assert site.step()["src"] == 0.01
    site.stages["src"].gives = 0
    assert [bool(site.step()) for _ in range(3)] == [True, False, False]


def test_no_drop_is_moved_across_a_window():
    site = Site(
        {
            "src": Stage({"window": 1}, role="source", gives=10_000),
            "window": Stage({"model": 1}, 1e-6, "window", gives=90),
            "model": Stage({}, 0.04, "output"),
        }
    )
    assert [site.step() for _ in range(3)] == [near(model=0.25)] * 3


def test_a_joins_plan_does_not_swing_though_its_cost_falls_with_its_rows():
    stages = {"src": Stage({"join": 1}, role="source", gives=1000), "join": Stage({}, role="join")}
    site = Site(stages)
    for _ in range(6):
        stages["join"].row_s = 0.0036 * site.keep.get("src", 1)
        assert site.step() == near(src=0.5)


def test_a_backlog_is_not_taken_for_silence():
    site = Site(keyed(rate=1800))
    right, counts = site.step(), site.reading().tasks["src"].counts
    uncounted = spoilt("src", offered=counts.offered, offered_s=counts.offered_s)
    assert [site.step(seen=uncounted) for _ in range(6)] == [right] * 6


def test_two_batches_that_come_together_are_no_overload():
    site = Site(keyed(rate=80))
    for number in range(1, 12):
        offered_s = 10 * (number // 2) + 9.9 * (number % 2)
        assert not site.step(seen=spoilt("src", offered_s=offered_s))


def test_a_queue_is_worked_off_where_the_policy_drops_and_only_while_it_lasts():
    site = Site(keyed(0.0033))
    assert not site.step()
    site.stages["r1"].queued_s = site.stages["out"].queued_s = 3
    assert not site.step()
    assert site.drops.catching_up == near(r1=0.5)
    assert site.drops.reason == "Rows queue for 3.0 s at r1."
    site.stages["r1"].queued_s = 0
    site.step()
    assert site.drops is None


def test_delay_alone_is_overload():
    site = Site(keyed(0.0033))
    site.step(seen=lambda reading: reading._replace(delays=10, delays_s=40))
    assert site.drops.catching_up == near(r1=0.5)
    assert site.drops.reason.startswith("Rows take 4.0 s")


def branches(first="any"):
    """Each branch needs 0.8 of a core."""
    stages = {"src": Stage({"a": 1, "b": 1}, role="source", gives=800, sheds=first)}
    stages["a"] = Stage({"outputs.a": 1}, 0.001, cpu=1, sheds=first)
    stages["b"] = Stage({"outputs.b": 1}, 0.001, cpu=1)
    return stages | {
        "outputs.a": Stage({}, role="output", sheds=first),
        "outputs.b": Stage({}, role="output"),
    }


STEEP, GENTLE, CLIFF = {0: 1, 1: 0}, {0: 1, 1: 0.9}, {0: 1, 0.25: 1, 0.3: 0}


@pytest.mark.parametrize("policy", ["local", "two-pass"])
@pytest.mark.parametrize(
    ("a", "b", "keep"),
    [
        (STEEP, GENTLE, {"b": 0.5}),
        (GENTLE, STEEP, {"a": 0.5}),
        (STEEP, CLIFF, {"a": 0.75, "b": 0.75}),
        (STEEP, STEEP, {"a": 0.75, "b": 0.75}),
        (None, None, {"a": 0.75, "b": 0.75}),
    ],
)
def test_short_of_cores_the_output_that_loses_least_sheds_first(policy, a, b, keep):
    site = Site(branches(), policy, 1.2, {"outputs.a": a, "outputs.b": b})
    for _ in range(3):
        shares = site.step()
        reaching = {name: shares.get("src", 1) * shares.get(name, 1) for name in "ab"}
        assert reaching == near(**{"a": 1, "b": 1} | keep)
    assert "pipeline_cores" in site.drops.reason


def test_a_critical_path_keeps_all_even_if_it_cannot_keep_up():
    site = Site(branches("never"), cores=1, curves={"outputs.a": GENTLE, "outputs.b": STEEP})
    assert site.step() == near(b=0.25)
    site.stages["a"].row_s, site.stages["a"].queued_s = 0.1, 60
    site.step()
    assert site.keep.keys() == site.drops.catching_up.keys() == {"b"}


@pytest.mark.parametrize(("taken", "share"), [(0.4, 1), (0.8, 0.75), (2, 0.625)])
def test_a_pipeline_that_cannot_shed_takes_cores_but_no_more_than_its_share(taken, share):
    def other(age_s):
        task = TaskReading("x", "rows", "never", Counts(busy_s=age_s, cpu_s=taken * age_s / 2))
        return {"other": Reading("run", age_s, {"x": task, "y": task})}

    site = Site(branches(), cores=2)
    site.step(others=other(5))
    assert site.step(others=other(10)).get("src", 1) == pytest.approx(share, rel=0.04)


def spoilt(task, **members):
    def spoil(reading):
        counts = reading.tasks[task].counts._replace(**members)
        return reading._replace(
            tasks={**reading.tasks, task: reading.tasks[task]._replace(counts=counts)}
        )

    return spoil


def without(task):
    return lambda one: one._replace(tasks={n: t for n, t in one.tasks.items() if n != task})


FAULTS = {
    "missing": lambda _: None,
    "no tasks": lambda reading: reading._replace(tasks={}),
    "no task": without("r2"),
    "no source": without("src"),
    "no clock": lambda reading: reading._replace(age_s=math.nan),
    "nan": spoilt("r1", work_s=math.nan),
    "infinite": spoilt("src", offered=math.inf),
    "negative": spoilt("r1", rows_in=-1),
    "one counter reset": spoilt("r2", rows_in=1),
    "one counter leaps": spoilt("r2", work_s=1e9),
    "the input leaps": spoilt("src", offered=1e12),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("overloaded", [False, True])
def test_a_bad_reading_never_deepens_the_drops(fault, overloaded):
    site = Site(keyed(0.006 if overloaded else 0.003))
    right = site.step()
    assert bool(right) == overloaded
    for seen in [FAULTS[fault], lambda one: one, FAULTS[fault], FAULTS[fault], lambda one: one]:
        assert site.step(seen=seen) in (right, {})
    site.step()
    assert site.step() == right


def test_a_stale_reading_holds_the_plan_for_a_while_and_then_withdraws_it():
    site = Site(keyed(0.006))
    right, last = site.step(), site.reading()
    plans = [site.step(seen=lambda _: last) for _ in range(HOLD_S // INTERVAL_S + 2)]
    assert plans == [right] * (HOLD_S // INTERVAL_S) + [{}, {}]
    assert site.loop.blind == {"p"}
    assert site.step() == right
    assert not site.loop.blind


def test_a_new_run_is_not_compared_with_the_old():
    site = Site(keyed(0.006))
    assert site.step()
    site.restart("second")
    site.stages["r1"].row_s = 0.003
    assert [site.step(60), site.step()] == [{}, {}]
