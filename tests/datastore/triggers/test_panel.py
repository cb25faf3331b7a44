"""What the worker makes of rows, in this process and with a clock that the test moves."""

import json
import statistics
from collections import defaultdict
from datetime import datetime
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest

from narrows.model.batch import TIME_TYPE
from narrows.model.errors import BadInput, TooCostly
from narrows.model.firings import Firing
from narrows.model.schema import StreamSchema
from narrows.model.triggers import Trigger
from narrows_datastore.storage.evolution import fit
from narrows_datastore.triggers.jobs import Check, Forget, Judge, Load
from narrows_datastore.triggers.worker.__main__ import Worker

S = 10**6


@pytest.fixture(scope="module")
def worker():
    return Worker(2**29)


@pytest.fixture
def rig(worker):
    rig = Rig(worker)
    yield rig
    worker.do(Forget(list(rig.specs)))


class Rig:
    """Times are in seconds, and `m` is the tag."""

    def __init__(self, worker):
        self.worker, self.specs, self.loads = worker, {}, {}
        self.schema = StreamSchema(name="s", identity="append")
        self.now, self.max_series = 10_000, 1000
        self.fired, self.losses = defaultdict(list), defaultdict(list)

    def add(self, name="t", state=None, **spec):
        self.specs[name] = Trigger(stream="s", **spec)
        self.loads[name] = Load(name, self.specs[name], state)

    def write(self, time=(), save=False, **columns):
        rows = None
        if len(time):
            rows = pa.table({"time": pa.array([int(t * S) for t in time], TIME_TYPE), **columns})
            self.schema, _, rows = fit(self.schema, frozenset(), rows, ("m", "n"))
        loads, self.loads = self.loads, {}
        now, names = int(self.now * S), list(self.specs)
        save = names if save else []
        job = Judge("a", "s", self.schema, rows, now, True, names, loads, save, self.max_series)
        self.verdicts = self.worker.do(job)
        for name, verdict in self.verdicts.items():
            self.fired[name] += [Firing.model_validate_json(one.body) for one in verdict.fired]
            self.losses[name] += verdict.losses
        if any(verdict.due_us <= now for verdict in self.verdicts.values()):
            self.write(save=save)

    def restart(self):
        self.write(save=True)
        self.worker.do(Forget(list(self.specs)))
        self.loads = {n: Load(n, self.specs[n], one.state) for n, one in self.verdicts.items()}

    def turns(self, name="t"):
        return [(one.time.timestamp(), one.state) for one in self.fired[name]]


AGGREGATES = {
    "avg(v) > 0.55": lambda vs: statistics.mean(vs) > 0.55 if vs else None,
    "count(v) >= 3": lambda vs: len(vs) >= 3,
    "max(v) - min(v) > 0.6": lambda vs: max(vs) - min(vs) > 0.6 if vs else None,
    "stddev(v) > 0.3": lambda vs: statistics.stdev(vs) > 0.3 if len(vs) > 1 else None,
    "count(*) FILTER (WHERE v > 0.5) >= 2": lambda vs: sum(v > 0.5 for v in vs) >= 2,
}


def windows_by_row(rows, test, window, every):
    """Each window is judged once, on the rows that had come when a later row ended it."""
    turns, seen, reached, firing = [], [], None, False
    for time, value in rows:
        for end in range(reached + 1, time + 1) if reached is not None else ():
            values = [v for t, v in seen if end - window <= t < end and v is not None]
            if end % every == 0 and test(values) == (not firing):
                firing = not firing
                turns.append((end, "firing" if firing else "resolved"))
        reached = time if reached is None else max(reached, time)
        seen.append((time, value))
    return turns


@pytest.mark.parametrize(("window", "every", "seed"), [(10, 10, 0), (12, 3, 1)])
def test_windows_equal_a_row_by_row_reckoning(rig, monkeypatch, window, every, seed):
    monkeypatch.setattr("narrows_datastore.triggers.worker.windows._MAX_UNFOLDED_ROWS", 30)
    random, count = np.random.default_rng(seed), 400
    times = 100 + np.cumsum(random.choice([0, 1, 2, 40], count, p=[0.3, 0.5, 0.18, 0.02]))
    times -= (random.random(count) < 0.15) * random.integers(0, 15, count)
    tags = random.choice(["a", "b", "c"], count).tolist()
    values = [None if v < 0.1 else v for v in random.random(count).tolist()]
    for when in AGGREGATES:
        rig.add(when, when=when, window=window, every=every)
    cuts = [0, *sorted(random.choice(np.arange(1, count), 14, replace=False)), count]
    for number, (a, b) in enumerate(pairwise(cuts)):
        rig.write(times[a:b], m=tags[a:b], v=pa.array(values[a:b], pa.float64()))
        if number % 5 == 3:
            rig.restart()
    for when, test in AGGREGATES.items():
        assert len(rig.fired[when]) > 10
        for tag in "abc":
            rows = [(int(t), v) for t, m, v in zip(times, tags, values, strict=True) if m == tag]
            own = (f for f in rig.fired[when] if f.series == {"m": tag})
            found = [(one.time.timestamp(), one.state) for one in own]
            assert found == windows_by_row(rows, test, window, every), (when, tag)


def test_the_clock_ends_the_last_window_and_then_an_empty_one(rig):
    rig.add(when="count(*) >= 2 AND sum(v) > 1", window="10s", grace="5s", where="v < 100")
    rig.write([101, 102, 103], v=[1, 2, 100])
    assert rig.verdicts["t"].due_us == (rig.now + 8 + 5) * S
    for rig.now, count in ((10_012, 0), (10_013, 1), (10_023, 2), (20_000, 2)):
        rig.write()
        assert len(rig.fired["t"]) == count
    assert rig.turns() == [(110, "firing"), (120, "resolved")]
    assert rig.fired["t"][0].values == {"count(*)": 2, "sum(v)": 3}
    rig.write([500], v=[1.5])
    assert len(rig.fired["t"]) == 2


def test_a_hold_that_the_clock_ends_carries_the_row_that_began_it(rig):
    rig.add(when="door = 'open'", hold="1m", grace=0)
    rig.write([100, 100, 110], m=["a", "b", "b"], door=["open", "open", "shut"], by=["x", "y", "z"])
    rig.restart()
    rig.now += 60
    rig.write()
    (firing,) = rig.fired["t"]
    assert (firing.series, firing.values) == ({"m": "a"}, {"door": "open", "by": "x"})
    assert firing.time == datetime.fromisoformat("1970-01-01T00:02:40Z")


def test_a_row_without_the_field_changes_nothing_and_a_new_tag_renames_no_series(rig):
    rig.add(when="V > 80 OR later > 1", clear="v < 70")
    rig.write([1], m=["a"], v=[81])
    assert rig.verdicts["t"].missing == ("later",)
    rig.write([2], m=["a"], other=[1])
    rig.write([3, 4], m=["a", "a"], n=["x", None], v=[0.5, 75])
    rig.write([5], m=["a"], v=[69.5])
    rig.write([6], m=["a"], later=[2])
    assert rig.turns() == [(1, "firing"), (5, "resolved"), (6, "firing")]


def test_a_row_that_the_condition_fails_on_holds_up_no_other(rig):
    rig.add(when="CAST(text AS INT) > 5", each=True)
    rig.add("window", when="sum(CAST(text AS INT)) = 16", window=10)
    rig.add("other", when="text = 'x'")
    rig.write([1, 2, 3, 4, 10], text=["7", "x", "y", "9", "0"])
    assert rig.turns() == [(1, "firing"), (4, "firing")]
    assert rig.turns("window") == [(10, "firing")]
    assert rig.turns("other") == [(2, "firing"), (3, "resolved")]
    for (loss,) in (rig.losses["t"], rig.losses["window"]):
        assert (loss.place, loss.rows, json.loads(loss.row)["text"]) == ("when", 2, "x")
        assert "'x'" in loss.reason


def test_a_column_that_appears_with_the_wrong_type_is_a_fault_of_its_trigger_alone(rig):
    rig.add(when="v + 1 > 2")
    rig.add("other", when="v = 'on'")
    rig.write([1], v=["on"])
    rig.write([2], v=["on"])
    assert "In `when`" in rig.verdicts["t"].fault
    assert (len(rig.losses["t"]), rig.turns("other")) == (1, [(1, "firing")])


def test_names_and_values_stay_data(rig):
    name, text = "a\"b'); --", "'\"\\ {{ id }} ü"
    rig.add(when="v > 0", by=[name])
    rig.write([1], v=[float("inf")], long=["x" * 5000], **{name: [text]})
    (firing,) = rig.fired["t"]
    assert (firing.series, firing.values) == ({name: text}, {"v": "Infinity", "long": "x" * 1000})


def test_a_stream_that_never_sends_a_row_is_silent(rig):
    rig.add(silent="30s", by=[])
    rig.write()
    rig.now += 30
    rig.write()
    rig.write([rig.now + 1], m=["a"])
    assert rig.turns() == [(10_030, "firing"), (10_031, "resolved")]


def test_past_the_limit_series_at_rest_are_forgotten_and_the_others_kept(rig):
    rig.max_series = 10
    rig.add(when="v > 0")
    rig.write([1] * 50, m=[f"m{n}" for n in range(50)], v=[0] * 49 + [1])
    rig.write([2, 0], m=["m49", "m3"], v=[0, 1])
    assert [(one.series["m"], one.state) for one in rig.fired["t"]] == [
        ("m49", "firing"),
        ("m49", "resolved"),
        ("m3", "firing"),
    ]
    with pytest.raises(TooCostly, match="max_trigger_series"):
        rig.write([3] * 50, m=[f"m{n}" for n in range(50)], v=[1] * 50)


def test_a_storm_is_cut_short_with_a_dead_letter_and_ends_in_the_true_state(rig, monkeypatch):
    monkeypatch.setattr("narrows_datastore.triggers.worker.writing.MAX_AT_ONCE", 3)
    rig.add(when="v > 0")
    rig.write(range(13), m=["a"] * 8 + ["b"] * 5, v=[1, 0] * 6 + [1])
    assert rig.turns() == [(t, "resolved" if t % 2 else "firing") for t in (0, 1, 2, 7, 12)]
    assert [loss.rows for loss in rig.losses["t"]] == [8]


@pytest.mark.parametrize(
    ("spec", "says"),
    [
        ({"when": "temp >"}, "In `when`: The SQL cannot be parsed"),
        ({"when": "temp > 1; DROP TABLE x"}, "In `when`"),
        ({"when": "tmp > 1"}, "Did you mean 'temp'.*`expect`"),
        ({"when": "temp > 1", "by": "mm"}, "no column 'mm'"),
        ({"when": "temp > 1", "clear": "temp + 1"}, "In `clear`: It gives DOUBLE"),
        ({"when": "temp > 1", "where": "m + 1 > 1"}, "In `where`: Binder"),
        ({"when": "temp > 'warm'"}, "In `when`.*'warm'"),
        ({"when": "temp > (SELECT 1)"}, "subquery"),
        ({"when": "time > now()"}, "clock"),
        ({"when": "avg(temp) > 1"}, "needs a window"),
        ({"when": "temp > 1", "window": 5}, "inside an aggregate"),
        ({"when": "median(temp) > 1", "window": 5}, "cannot keep median"),
        ({"when": "count(DISTINCT temp) > 1", "window": 5}, "DISTINCT"),
        ({"when": "max(min(temp)) > 1", "window": 5}, "cannot hold another"),
        ({"when": "sum(m) > 1", "window": 5}, "In `when`: Binder"),
    ],
)
def test_a_fault_is_named_with_its_place(rig, worker, spec, says):
    rig.write([1], m=["a"], temp=[1.5])
    with pytest.raises(BadInput, match=says):
        worker.do(Check(Trigger(stream="s", **spec), rig.schema))


@pytest.mark.parametrize(
    "spec",
    [
        {"when": "alarm"},
        {"when": "true", "each": True},
        {"when": "NOT alarm AND lower(kind) LIKE 'a%' AND abs(x - 1) > 2.5"},
        {"when": "len(list_filter([x], lambda y: y > 1)) > 0"},
        {"when": "arg_max(x, time) > avg(x) + 2 * stddev(x) OR bool_or(alarm)", "window": "1m"},
    ],
)
def test_columns_may_be_yet_to_come(rig, worker, spec):
    rig.write([1], temp=[1.5])
    worker.do(Check(Trigger(stream="s", **spec), None))
    worker.do(Check(Trigger(stream="s", expect=["alarm", "kind", "x"], **spec), rig.schema))


def test_a_series_resolves_after_its_integer_column_has_widened(rig):
    rig.add(when="v > 1", by=["unit"])
    rig.write([1], unit=[10], v=[2])
    rig.write([2, 3], unit=[10.05, 10.0], v=[0, 0])
    assert rig.turns() == [(1, "firing"), (3, "resolved")]


def test_a_trigger_that_cannot_run_without_a_missing_column_says_so(rig):
    rig.add(when="v > 1 OR hour(seen) = 3")
    rig.write([1], v=[2])
    assert "to get seen" in rig.verdicts["t"].fault
    assert len(rig.losses["t"]) == 1
    rig.write([2], v=[2], seen=pa.array([0], TIME_TYPE))
    assert (rig.verdicts["t"].fault, rig.turns()) == (None, [(2, "firing")])
