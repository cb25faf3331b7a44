"""What a pipeline's engine drops when it is told to, or runs out of time, and what it then says."""

import os
import sys
import threading
import time
from collections import Counter

import duckdb
import numpy as np
import pytest
import yaml
from pydantic import ValidationError

from narrows.algorithms.shedding.guard import Cost
from narrows.model.errors import BadInput
from narrows.model.pipelines import Pipeline
from narrows_analytics.messages import Feed, Pace
from tests.analytics.engine import START_S, Engine, assert_same, table

pytestmark = pytest.mark.usefixtures("with_operators")

MACHINES, SECONDS = 40, 60
WINDOWS = "w: {aggregate: {n: count(*), s: sum(v), all: sum(v / _kept)}, by: machine, window: 10s}"


def readings(seed=0):
    """Each machine ten times a second, but for one that reports every five seconds."""
    numbers = np.arange(MACHINES * 10 * SECONDS)
    numbers = numbers[(numbers % MACHINES > 0) | (numbers % (MACHINES * 50) == 0)]
    values = np.random.default_rng(seed).integers(14, 100, len(numbers))
    machines = np.char.add("m", (numbers % MACHINES).astype(str))
    return table(numbers // MACHINES / 10, machine=machines, v=values)


ROWS = readings()


def engine(boxes, outputs="out: {}", **members):
    source = "a: {source: a, delay: 0}"
    written = f"{{shedding: true, boxes: {{{source}, {boxes}}}, outputs: {{{outputs}}}}}"
    return Engine(written, {"a": ROWS}, **members)


def pace(delay_s=3600, passing=False, **keep):
    shares = {name.replace("_", "/"): share for name, share in keep.items()}
    return Pace(delay_s, time.monotonic(), 0, shares, {} if passing else shares)


def feed(one, paces, restart=False):
    """In pages of 2.5 s. Returns the totals of each task."""
    totals, size = Counter(), len(ROWS) // 24 + 1
    for number in range(24):
        one.step(a=ROWS[number * size :][:size], pace=paces(number))
        for task in one.figures:
            totals[task.task] += task.dropped
        if restart and number % 3 == 1:
            one.restart()
    one.step(waited_s=3600)
    return +totals


def batch(sql):
    return duckdb.connect().register("a", ROWS).sql(sql).to_arrow_table().to_pylist()


def by_window(rows):
    return {(row["machine"], int(row["time"].timestamp())): row for row in rows}


EXACT = {
    (row["machine"], row["start"]): row
    for row in batch(
        "SELECT machine, epoch_ms(time) // 10000 * 10 AS start, count(*) n, sum(v)::INT s "
        "FROM a GROUP BY ALL"
    )
}


def sheds(one):
    one.step()
    return {task.task: task.sheds for task in one.figures}


def test_counts_and_sums_scale_by_the_share_kept_however_it_changes():
    with engine(f"f: {{filter: v > 0, parallel: 2}}, {WINDOWS}") as one:
        dropped = feed(one, lambda n: pace(a_0=[1, 0.5, 0.2][n % 3], f_1=0.5))
    results = one.results()
    assert dropped.keys() == {"a", "f"}
    assert sum(row["n"] for row in results) == len(ROWS) - dropped.total()
    assert sum(row["n"] / row["_kept"] for row in results) == pytest.approx(len(ROWS), rel=0.002)
    total = sum(row["s"] for row in EXACT.values())
    assert sum(row["all"] for row in results) == pytest.approx(total, rel=0.015)
    assert all(row["_kept"] < 1 for row in results)


def test_without_a_pace_nothing_is_dropped_and_the_share_is_still_shown():
    with engine(WINDOWS) as one:
        assert not feed(one, lambda _: None)
    assert {key: (row["n"], row["_kept"]) for key, row in by_window(one.results()).items()} == {
        key: (row["n"], 1) for key, row in EXACT.items()
    }


@pytest.mark.parametrize(
    "boxes",
    [
        "w: {aggregate: {n: count(*)}, window: 10s}",
        "w: {aggregate: {n: count(*)}, rows: 2}",
        "v: {aggregate: {v: max(v)}, window: 5s}, w: {aggregate: {n: count(*)}, window: 10s}",
        "j: {join: [a, f], within: 0}, w: {aggregate: {n: count(*)}, window: 10s}",
    ],
    ids=["time", "count", "twice", "joined"],
)
def test_a_window_that_lacks_a_row_says_so_though_its_own_were_sure_to_stay(boxes):
    with engine(f"f: {{filter: v > 0}}, {boxes}") as one:
        for seconds, keep in ([-9, -8, 1], 1), ([6], 1e-9), ([7, 11, 12], 1):
            rows = table(seconds, machine=["m1"] * len(seconds), v=[20] * len(seconds))
            one.step(a=rows, pace=pace(f_0=keep))
            one.restart()
        one.step(waited_s=3600)
    assert [row["_kept"] for row in one.results()] == [1, 0.999999, 1]


def test_a_window_that_loses_an_overwritten_row_says_so():
    written = "{shedding: true, boxes: {a: {source: a}, w: {aggregate: {s: sum(v)}, window: 10s}}}"
    with Engine(written, {"a": Feed(ROWS.schema, ("machine",))}) as one:
        one.step(a=table([1, 2, 15], machine=["m1"] * 3, v=[10, 20, 0]), pace=pace())
        one.step(a=table([2], machine=["m1"], v=[30]), pace=pace(a_0=1e-9))
    assert [(row["s"], row["_kept"]) for row in one.results()] == [(10, 0.999999)]


def test_running_a_batch_in_parts_changes_no_output(monkeypatch):
    monkeypatch.setattr(Cost, "to_try", lambda _, rows, *__: rows // 2 if rows > 9 else rows)
    boxes = "a: {source: a}, w: {aggregate: {n: count(*)}, window: 1h, timeout: 0}"
    written = f"{{shedding: true, boxes: {{{boxes}}}, outputs: {{out: {{}}, raw: {{from: a}}}}}}"
    with Engine(written, {"a": Feed(ROWS.schema, ("machine",))}) as one:
        for _ in range(2):
            one.step(a=ROWS[:500], pace=pace())
    assert ([row["n"] for row in one.logs["out"]], len(one.logs["raw"])) == ([500], 500)


@pytest.mark.parametrize("critical", ["critical: true", "controller: true"])
def test_a_critical_path_drops_nothing_whatever_it_is_told(critical):
    boxes = "f: {filter: v > 0}, slow: {python: pause, params: {ms: 0.01}}"
    with engine(boxes, f"out: {{}}, alarm: {{from: f, {critical}}}") as one:
        dropped = feed(one, lambda _: pace(1e-6, a_0=0.1, f_0=0.1, slow_0=0.5))
    assert dropped.keys() <= {"slow", "outputs.out"}
    assert_same(one.results("alarm"), ROWS.to_pylist(), ["time", "machine", "v"])
    assert "_kept" not in one.results("alarm")[0]
    assert len(one.results()) == len(ROWS) - dropped.total() <= len(ROWS) / 2 + 1


def test_stratified_every_machine_is_in_every_window():
    with engine(WINDOWS, "out: {qos: {each: Machine}}") as one:
        dropped = feed(one, lambda _: pace(a_0=0.05))
    results = by_window(one.results())
    assert dropped["a"] == pytest.approx(0.95 * len(ROWS), rel=0.005)
    assert results.keys() == EXACT.keys()
    assert sum(row["n"] for (name, _), row in results.items() if name == "m0") == SECONDS / 5
    assert sum(row["n"] / row["_kept"] for row in results.values()) == pytest.approx(
        len(ROWS), rel=0.01
    )


@pytest.mark.parametrize("task", ["a_0", "w_0"])
def test_semantic_the_valuable_rows_stay_though_the_output_lacks_their_column(task):
    boxes = (
        "m: {map: {hot: v >= 90}}, w: {aggregate: {n: count(*), hot: count_if(hot)}, window: 1m}"
    )
    with engine(boxes, "out: {qos: {values: {v: {50: 0, 90: 1}}}}") as one:
        feed(one, lambda _: pace(**{task: 0.25}))
    [result], [exact] = one.results(), batch("SELECT count_if(v >= 90) hot FROM a")
    assert (result["hot"], result["_kept"]) == (exact["hot"], pytest.approx(0.25))
    assert result["n"] == pytest.approx(len(ROWS) / 4, rel=0.02)


def test_turning_shedding_on_keeps_the_state():
    boxes = "w: {aggregate: {n: count(*)}, window: 1m}"
    with engine(boxes, shedding=False) as one:
        one.step(a=ROWS[:100])
        one.restart(
            f"{{shedding: true, boxes: {{a: {{source: a}}, {boxes}}}, "
            f"outputs: {{out: {{qos: {{each: machine}}}}}}}}"
        )
        one.step(a=ROWS[100:200], pace=pace())
        one.step(waited_s=3600)
    assert (one.layout.restarted, one.results()[0]["n"]) == ((), 200)


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("timeout", ["", ", timeout: 0"])
def test_a_window_is_given_whole_or_not_at_all(restart, timeout):
    boxes = f"f: {{filter: v > 0, parallel: 2}}, {WINDOWS[:-1]}, parallel: 2{timeout}}}"
    shares = [{}, {"a_0": 0.8}, {"f_0": 0.5}, {"a_0": 0.8, "w_1": 0.6}, {}]
    with engine(boxes, "out: {qos: {whole_windows: true}}") as one:
        dropped = feed(one, lambda n: pace(**shares[n % 5] if n < 20 else {}), restart)
    results = by_window(one.results())
    assert dropped.keys() == {"a", "f", "w"}
    for key, row in results.items():
        assert (row["n"], row["s"], row["all"]) == (
            EXACT[key]["n"],
            EXACT[key]["s"],
            EXACT[key]["s"],
        )
        assert (row["_kept"] == 1) == (key[1] == START_S + 50)
    assert sum(start == START_S + 50 for _, start in results) == MACHINES
    assert 0.4 < len(results) / len(EXACT) < 0.8
    assert sum(1 / row["_kept"] for row in results.values()) == pytest.approx(len(EXACT), rel=0.1)


@pytest.mark.parametrize("task", ["a_0", "f_0", "w_0"])
def test_a_late_row_does_not_spoil_a_whole_window(task):
    with engine(f"f: {{filter: v > 0}}, {WINDOWS}", "out: {qos: {whole_windows: true}}") as one:
        one.step(a=table([1, 25], machine=["m1", "m1"], v=[20, 30]), pace=pace())
        one.restart()
        one.step(a=table([2], machine=["m1"], v=[5]), pace=pace(**{task: 1e-9}))
    assert [(row["s"], row["_kept"]) for row in one.results()] == [(25, 1)]


def test_a_passing_shortage_drops_only_the_whole_windows_that_begin_in_it():
    with engine(WINDOWS, "out: {qos: {whole_windows: true}}") as one:
        for seconds, keep in ([1], 1), ([2, 11], 1e-9), ([3, 12, 21], 1):
            rows = table(seconds, machine=["m1"] * len(seconds), v=[1] * len(seconds))
            one.step(a=rows, pace=pace(passing=True, a_0=keep))
        assert one.figures[0].dropped == 1
        one.step(waited_s=3600)
    assert [(row["n"], row["_kept"]) for row in one.results()] == [(3, 1), (1, 1)]


def test_a_restart_gives_no_task_the_cuts_of_another():
    with engine(f"{WINDOWS[:-1]}, parallel: 2}}", "out: {qos: {whole_windows: true}}") as one:
        one.step(a=ROWS[:5000], pace=pace(w_1=0.1))
        standing = by_window(one.results()).keys()
        one.restart()
        one.step(a=ROWS[:200], pace=pace())
    assert by_window(one.results()).keys() == standing


def test_rows_from_the_future_leave_no_cuts_behind():
    with engine(WINDOWS, "out: {qos: {whole_windows: true}}") as one:
        rows = table(10**8 + 10 * np.arange(50), machine=["m1"] * 50, v=[1] * 50)
        one.step(a=rows, pace=pace(a_0=0.1))
    assert one.figures[0].dropped == 0


SCORED = "s: {python: score}, m: {map: {twice: 2 * v}}"


@pytest.mark.parametrize(
    ("boxes", "outputs", "expected"),
    [
        (SCORED, "out: {}", {"a": "any", "s": "any", "m": "any"}),
        (
            SCORED,
            "out: {qos: {values: {score: {0: 0, 1: 1}}}}",
            {"a": "own", "s": "own", "m": "any"},
        ),
        ("m: {map: {v: -v}}", "out: {qos: {values: {v: {0: 0, 1: 1}}}}", {"a": "own", "m": "own"}),
        (SCORED, "out: {qos: {each: machine}}, b: {from: s}", {"a": "any", "s": "any", "m": "any"}),
        (
            SCORED,
            "out: {qos: {values: {v: {0: 0, 1: 1}}}}, b: {from: s}",
            {"a": "own", "s": "own", "m": "any"},
        ),
        (
            f"m: {{map: {{machine: upper(machine)}}}}, {WINDOWS}",
            "out: {qos: {whole_windows: true}}",
            {"a": "never", "m": "never", "w": "any"},
        ),
        (WINDOWS, "out: {qos: {whole_windows: true}}, b: {from: a}", {"a": "never", "w": "any"}),
        (SCORED, "out: {}, b: {from: s, critical: true}", {"a": "never", "s": "never", "m": "any"}),
    ],
)
def test_a_task_drops_for_others_only_if_it_can_choose_as_they_ask(boxes, outputs, expected):
    with engine(boxes, outputs) as one:
        assert {name: may for name, may in sheds(one).items() if "." not in name} == expected


def test_a_task_with_no_plan_drops_what_it_has_no_time_for():
    with engine(
        "f: {python: pause, params: {ms: 0.25, column: t}, parallel: 2}, "
        "slow: {python: pause, params: {ms: 20}}"
    ) as one:
        rows = one.step(a=ROWS[:4000], pace=pace(5))
        slow = next(task for task in one.figures if task.task == "slow")
    assert len(rows) == 4000 - sum(task.dropped for task in one.figures) < 150
    assert slow.dropped == slow.dropped_unplanned > 3800
    assert slow.wasted_s > 0.25
    assert sum(1 / row["_kept"] for row in rows) == pytest.approx(4000, rel=0.25)


def test_python_tasks_can_be_keyed_and_tasks_of_equal_number_are_paired():
    boxes = "m: {map: {u: v}, parallel: 3}, p: {python: score, by: machine, parallel: 3}, "
    boxes += "q: {python: score, parallel: 3}, r: {map: {u: v}, parallel: 3}"
    with engine(boxes, optimise=False) as one:
        one.step(a=table(range(30), machine=["m1"] * 30, v=[1] * 30))
    sent = {(task.task, task.instance): task.sent for task in one.figures}
    assert sorted(sent["m", 1].values()) == [0, 0, 10]
    assert sent["m", 0] == sent["m", 1] == sent["m", 2]
    assert [sent["q", number] for number in range(3)] == [{"r/0": 10}, {"r/1": 10}, {"r/2": 10}]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has threads' priorities")
def test_an_urgent_outputs_tasks_have_the_higher_priority():
    boxes = (
        "shared: {filter: v > 0}, quick: {filter: v > 1}, patient: {from: shared, filter: v > 2}"
    )
    outputs = (
        "out: {from: quick, qos: {delay: {1s: 1, 2s: 0}}}, b: {qos: {delay: {19s: 1, 29s: 0}}}"
    )
    with engine(boxes, outputs) as one:
        one.step()
        threads = {thread.name: thread.native_id for thread in threading.enumerate()}
        found = [
            os.getpriority(os.PRIO_PROCESS, threads[f"{n}/0"])
            for n in ("shared", "quick", "patient")
        ]
    assert found == [min(19, os.nice(0) + step) for step in (0, 0, 7)]


def spec(text):
    return Pipeline.model_validate(yaml.safe_load(f"{{boxes: {{a: {{source: a}}}}, {text}}}"))


@pytest.mark.parametrize(
    ("text", "policy"),
    [
        ("", None),
        ("shedding: off", None),
        ("shedding: true", "two-pass"),
        ("shedding: {headroom: 20%}", "two-pass"),
        ("shedding: MERA", "mera"),
        ("shedding: none", "none"),
    ],
)
def test_shedding_is_opt_in(text, policy):
    assert (one := spec(text)).sheds == (policy not in (None, "none"))
    assert (one.shedding and one.shedding.policy) == policy


def test_a_graph_reads_the_same_however_it_is_typed_and_once_stored():
    spellings = (
        "{delay: {1s: 1, 11s: 0}, dropped: {0: 1, 0.5: 0.8}}",
        "{delay: [[11, 0%], [1000ms, 100%]], dropped: {50 %: 80%, 0%: '1'}}",
    )
    first, second = (spec(f"shedding: true, outputs: {{o: {{qos: {one}}}}}") for one in spellings)
    assert first == second == Pipeline.model_validate_json(first.model_dump_json())
    assert first.delay_s == pytest.approx(2)


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("qos: {delay: {1s: 0, 5s: 1}}", "cannot rise with delay"),
        ("qos: {delay: {0: 1, 100ms: 0}}", "no pipeline can keep to less than 250 ms"),
        ("qos: {delay: {1s: 1, 1000ms: 0}}", "two points at 1"),
        ("qos: {delay: {soon: 1, 2s: 0}}", "'soon' is not a span"),
        ("qos: {delay: {-1: 1, 2s: 0}}", "'-1' is not a span"),
        ("qos: {delay: {1s:1, 5s:0}}", "after a colon and a space"),
        ("qos: {delay: 5s}", "give the utility at 2 to 32 points"),
        ("qos: {delay: {1s: 1}}", "give the utility at 2 to 32 points"),
        ("qos: {dropped: {0: 0.5, 50%: 1}}", "cannot rise with the share dropped"),
        ("qos: {dropped: {0: 1, 50: 0}}", "'50' is not a share"),
        ("qos: {dropped: {0: 1.5, 1: 0}}", "'1.5' is not a share"),
        ("qos: {dropped: {0: .nan, 1: 0}}", "'nan' is not a share"),
        ("qos: {dropped: {0: 0, 1: 0}}", "0 everywhere"),
        ("qos: {values: {v: {.inf: 0, 1: 1}}}", "'inf' is not a number"),
        ("qos: {values: {0: 0, 1: 1}}", "give one column and its graph"),
        ("qos: {values: {w: {0: 0, 1: 1}}}", "outputs.out.qos.values: The rows that lead"),
        ("qos: {values: {machine: {0: 0, 1: 1}}}", "'machine' is not a number"),
        ("qos: {each: line}", "never have 'line'"),
        ("qos: {each: machine, whole_windows: true}", "one of `values`"),
        ("qos: {whole_windows: true}", "Only tumbling windows"),
        ("from: a, qos: {whole_windows: true}", "No aggregate leads"),
        ("critical: true, qos: {each: machine}", "a critical output drops nothing"),
        ("qos: {latency: 1}", "no member 'latency'"),
    ],
)
def test_an_impossible_qos_is_refused(output, message):
    with pytest.raises((BadInput, ValidationError)) as raised:
        engine(f"{WINDOWS[:-1]}, every: 5s}}", f"out: {{{output}}}")
    assert message in str(raised.value)


def test_a_qos_about_drops_needs_shedding():
    with pytest.raises(ValidationError, match="add `shedding: true`"):
        spec("outputs: {o: {qos: {each: machine}}}")
