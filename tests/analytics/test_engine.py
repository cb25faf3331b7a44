"""Event time, revisions, failing rows, updates and the optimiser."""

import doctest
from importlib import import_module

import numpy as np
import pyarrow as pa
import pytest
from pydantic import ValidationError

from narrows.model.batch import NANOS_TYPE
from narrows.model.errors import BadInput, TooCostly
from narrows_analytics.messages import ID, Feed
from tests.analytics.engine import NOW_S, START_S, Engine, table
from tests.analytics.operators import Score

pytestmark = pytest.mark.usefixtures("with_operators")

ROWS = table([0], k=["a"], v=[1.0], text=["1"])
SERIES = Feed(ROWS.schema, ("k",))


def rows(seconds, v=1.0, k="a", text="1"):
    def column(value):
        return list(value) if isinstance(value, list | np.ndarray) else [value] * len(seconds)

    return table(seconds, k=column(k), v=pa.array(column(v), pa.float64()), text=column(text))


def pipeline(boxes, source=""):
    return f"{{history: 1m, boxes: {{a: {{source: a, delay: 0, {source}}}, {boxes}}}}}"


def engine(boxes, feed=ROWS, **members):
    return Engine(pipeline(boxes), {"a": feed}, **members)


def brief(changes, *names):
    return [(one["time"].timestamp() - START_S, *(one[n] for n in names)) for one in changes]


SUM = "x: {aggregate: {s: sum(v)}, window: 10s}"


@pytest.mark.parametrize("module", ["progress", "windows", "ordering"])
def test_the_examples(module):
    assert doctest.testmod(import_module(f"narrows.algorithms.pipelines.{module}"))[0] == 0


def test_a_late_or_overwritten_row_revises_just_what_it_changes():
    with engine("x: {aggregate: {s: max(v)}, by: k, window: 10s}", SERIES) as run:
        first = run.step(a=rows([1, 2, 11, 25], [1, 2, 3, 4], ["a", "b", "a", "a"]))
        assert sorted(brief(first, "k", "s")) == [(0, "a", 1), (0, "b", 2), (10, "a", 3)]
        assert brief(run.step(a=rows([3], 9)), "s", "_change") == [(0, 1, -1), (0, 9, 1)]
        assert brief(run.step(a=rows([3], 0)), "s", "_change") == [(0, 9, -1), (0, 1, 1)]
        assert run.step(a=rows([4, 11], [0.5, 3], text="other")) == []
        run.step(a=rows([100]))
        assert run.step(a=rows([3, 5, 39], 77)) == []
    (letter,) = run.letters
    assert (letter["place"], letter["rows"], letter["name"]) == ("boxes.x", 3, "test")
    assert "too late" in letter["reason"]


def test_a_row_with_a_wrong_clock_affects_only_itself():
    with engine(SUM) as run:
        assert run.step(a=rows([1, NOW_S - START_S + 10**8])) == []
        assert brief(run.step(a=rows([2, 11, -(10**9)])), "s") == [(0, 2)]
    assert [one["rows"] for one in run.letters] == [1]


def test_an_idle_source_stalls_nothing_and_its_backlog_still_counts():
    boxes = f"b: {{source: b, idle: 3s}}, u: {{union: [a, b]}}, {SUM}"
    with Engine(pipeline(boxes, "idle: 1h"), {"a": ROWS, "b": ROWS}) as run:
        assert run.step(2, a=rows([1, 12])) == []
        assert brief(run.step(2, a=rows([13])), "s") == [(0, 1)]
        assert brief(run.step(7200), "s") == [(10, 2)]
        assert brief(run.step(a=rows([14])), "s", "_change") == [(10, 2, -1), (10, 3, 1)]
    assert not run.letters


def test_a_timeout_gives_an_early_result_that_is_then_revised():
    with Engine(pipeline(SUM.replace("10s", "1h, timeout: 5s"), "idle: 1d"), {"a": ROWS}) as run:
        assert run.step(a=rows([1])) == run.step(4) == []
        assert [one["s"] for one in run.step(1)] == [1]
        assert run.step(60) == run.step(a=rows([2])) == []
        run.restart()
        assert [(one["s"], one["_change"]) for one in run.step(5)] == [(1, -1), (2, 1)]
        assert run.step(a=rows([4000])) == []


def test_a_bounded_sort_orders_what_its_slack_covers():
    random = np.random.default_rng(1)
    seconds = np.arange(600.0)[np.argsort(np.arange(600) + random.random(600) * 30)]
    with Engine(
        "boxes: {a: {source: a, delay: 1h}, x: {sort: time, slack: 30}, "
        "y: {map: {w: v}, parallel: 3}}",
        {"a": ROWS},
    ) as run:
        for some in np.array_split(seconds, 17):
            run.step(a=rows(some))
        assert len(run.logs["out"]) == 570
        run.step(7200)
    assert brief(run.logs["out"]) == [(second,) for second in range(600)]


def test_the_share_kept_reaches_the_results():
    sampled = table([1, 2, 11], v=[1.0, 1.0, 1.0], _kept=[0.5, 0.1, 1])
    with engine("x: {aggregate: {all: sum(v / _kept)}, window: 10s}", sampled) as run:
        (result,) = run.step(a=sampled)
        assert (result["all"], result["_kept"]) == (12, pytest.approx(2 / 12))
        assert "_kept" not in run.step(a=table([21], v=[1.0], _kept=[1.0]))[0]


def test_a_changed_table_holds_from_then_on_and_retractions_still_match():
    def limits(most):
        return {"limits": pa.table({"k": ["a"], "most": [most]})}

    boxes = "l: {lookup: limits, by: k}, f: {filter: v > most}"
    with engine(boxes, SERIES, tables=limits(5)) as run:
        assert brief(run.step(a=rows([1], 7)), "most") == [(1, 5)]
        changes = run.step(tables=limits(10), a=rows([1, 2], [8, 11]))
    assert brief(changes, "most", "_change") == [(1, 5, -1), (2, 10, 1)]


@pytest.mark.parametrize("tags", [None, ("k",)])
def test_another_pipelines_changes_are_read_as_changes(tags):
    def log(seconds, v, change):
        return rows(seconds, v).append_column("_change", [change])

    first = log([1, 2, 3, 15], [1, 2, 4, 0], [1] * 4)
    second = log([1, 2], [8, 2], [1, 0]) if tags else log([1, 1, 2], [1, 8, 2], [-1, 1, -1])
    with engine(SUM, Feed(first.schema, tags)) as run:
        run.step(a=first)
        run.step(a=second)
    assert brief(run.results(), "s") == [(0, 12)]


@pytest.mark.parametrize("optimise", [True, False])
@pytest.mark.parametrize(
    ("boxes", "reason", "good"),
    [
        ("x: {filter: 'text::INT > 0'}", "Could not convert string 'n/a'", 2),
        ("x: {map: {n: 'text::INT'}}, y: {filter: n > 0}", "Could not convert string 'n/a'", 2),
        ("x: {python: score}", "ValueError: unlucky", 2),
        ("x: {python: wrong, params: {how: exits}}", "SystemExit: no model", 2),
        ("x: {python: wrong, params: {how: nan}}", "nan was truncated", 2),
        ("x: {python: wrong, params: {how: name}}", "arrays named ['n']", 2),
        ("x: {aggregate: {s: 'sum(text::INT)'}, window: 1s}", "Could not convert", 1),
        ("x: {aggregate: {s: '(max(v) * 10)::TINYINT'}, window: 1s}", "out of range", 1),
    ],
)
def test_a_row_that_fails_is_a_dead_letter_and_the_rest_go_on(boxes, reason, good, optimise):
    with engine(boxes, optimise=optimise) as run:
        assert len(run.step(a=rows([1, 2, 3], [1, 13, 1], text=["1", "n/a", "3"]))) == good
    (letter,) = run.letters
    assert (letter["place"], letter["rows"]) == ("boxes.x", 1)
    assert reason in letter["reason"]
    assert letter["row"].startswith("{")


@pytest.mark.parametrize("time", ["to_timestamp(v * 1e11)", "if(v > 1, 'infinity', time)"])
def test_a_time_that_no_sink_could_write_is_a_dead_letter(time):
    with engine(f'x: {{map: {{t: "{time}"}}}}') as run:
        assert brief(run.step(a=rows([1, 2], [1, 17]))) == [(1,)]
    assert "outside the years" in run.letters[0]["reason"]


def test_a_streams_own_column_called_kept_may_hold_anything():
    odd = table([1], _kept=["yes"], _Change=["none"], v=[1])
    with engine("x: {filter: v > 0}", odd) as run:
        assert brief(run.step(a=odd), "v") == [(1, 1)]


def test_an_output_keeps_the_nanoseconds_that_tell_its_rows_apart():
    fine = rows([1, 1]).append_column("_nanos", [pa.array([1, 2], NANOS_TYPE)])
    with engine("x: {filter: v > 0}", fine, outputs={"out": {"columns": "v"}}) as run:
        assert [one["_nanos"] for one in run.step(a=fine)] == [1, 2]


@pytest.mark.parametrize("optimise", [True, False])
@pytest.mark.parametrize(
    ("boxes", "count"),
    [
        ("b: {filter: v > 1.2}, x: {join: [a, b], by: k, within: 1m}", 3),
        ("x: {aggregate: {l: list(v)}, window: 1s}", 2),
        ("x: {aggregate: {s: sum(v), l: 'arg_max(v, time)'}, window: 1s, latch: true}", 2),
    ],
)
def test_a_new_or_widened_column_costs_no_state(boxes, count, optimise):
    narrow, wide = table([1, 2], k=["a"] * 2, v=[1, 1]), rows([3], 1.5)
    with engine(boxes, narrow, optimise=optimise) as run:
        run.step(a=narrow)
        run.feeds["a"] = Feed(wide.schema)
        run.restart()
        run.step(a=wide)
    assert (run.layout.restarted, len(run.results())) == ((), count)


def test_a_connection_point_may_have_rows_from_before_an_update():
    with engine(SUM, SERIES) as before:
        assert ID in before.layout.outputs["out"].names, "so that `keep` can be added later"
    for earlier in (table([1], v=["text"]), rows([1]).append_column(ID, [[1]])):
        with engine("x: {filter: v > 0}") as run:
            assert run.step(a=earlier) == []
        assert "before the output changed" in run.letters[0]["reason"]


def test_the_optimiser_projects_fuses_and_puts_cheap_selective_filters_first():
    boxes = (
        "model: {python: score, params: {work: 200}}, guard: {filter: text <> 'n/a'}, "
        "scored: {filter: score >= 0}, rare: {filter: 'text::INT = 0'}, "
        "x: {aggregate: {s: sum(score)}, window: 1s}"
    )
    texts, seen = [str(n % 50) for n in range(5000)], {}
    for optimise in (False, True):
        with engine(boxes, optimise=optimise) as run:
            for second in range(4):
                Score.rows_seen = 0
                run.step(a=rows([second] * 5000, text=texts))
            seen[optimise] = Score.rows_seen, run.layout.reads["a"], len(run.figures)
            run.step(a=rows([4, 4, 5], text=["n/a", "0", "0"]))
        assert [one["s"] for one in run.results()] == [200] * 4 + [2]
        assert not run.letters
    assert seen == {
        False: (5000, ["time", "k", "v", "text"], 7),
        True: (100, ["time", "v", "text"], 4),
    }
    order = [step.box for step in run.figures[1].steps]
    assert order.index("rare") < order.index("model") < order.index("scored")


def test_parameters_and_parallelism_change_with_the_state_carried_over():
    def version(least, parallel, more=""):
        box = f"x: {{aggregate: {{s: sum(v){more}}}, by: k, window: 10s, parallel: {parallel}}}"
        return pipeline(f"f: {{filter: v > {least}}}, {box}")

    keys = list("abcdefgh")
    with Engine(version(0, 1), {"a": SERIES}) as run:
        run.step(a=rows([1] * 8, 1, keys))
        run.restart(version(5, 3, ", top: max(v)"))
        run.step(a=rows([2] * 8 + [3] * 8, [2] * 8 + [6] * 8, keys * 2))
        assert len({one.rows_in for one in run.figures if one.task == "x"} - {0, 8}) > 0
        run.restart(version(5, 2, ", top: max(v)"))
        assert run.layout.restarted == ()
        assert brief(run.step(a=rows([11], 9)), "s", "top") == [(0, 7, 6)] * 8

        run.restart(version(5, 2, ", texts: count(text)"))
        assert run.layout.restarted == ("boxes.x",)
        assert run.step(a=rows([4], 9)) == []
    assert [one["rows"] for one in run.letters] == [1]


@pytest.mark.parametrize(
    "window", ["window: 30d", "window: 1m, latch: true", "rows: 50, latch: true"]
)
def test_state_stays_near_the_history_where_aggregates_split(window):
    with engine(f"x: {{aggregate: {{s: sum(v)}}, {window}}}", SERIES) as run:
        sizes = []
        for minute in range(12):
            run.step(a=rows(np.arange(600) / 10 + 60 * minute))
            sizes.append(run.state_bytes)
        run.step(31 * 86_400)
    assert max(sizes[6:]) <= 1.2 * max(sizes[:6])
    assert run.results()[-1]["s"] == 7200


def test_state_past_its_limit_stops_the_pipeline_by_name():
    with (
        engine("x: {aggregate: {m: median(v)}, window: 1d}", max_bytes=10_000) as run,
        pytest.raises(TooCostly, match=r"boxes\.x has the most"),
    ):
        run.step(a=rows(range(1000)))


@pytest.mark.parametrize(
    ("boxes", "message"),
    [
        ("x: {filter: vv > 1}", "boxes.x.filter: There is no column 'vv'. Did you mean 'v'?"),
        ("x: {filter: v + 1}", "boxes.x.filter: It gives DOUBLE"),
        ("x: {filter: v > 1 oops}", "stray word 'oops'"),
        ("x: {filter: 'v > (SELECT 1)'}", "cannot hold a subquery"),
        ("x: {filter: 'v > 1) OR (true'}", "cannot be parsed"),
        ("x: {filter: time > now()}", "use the column `time`"),
        ("x: {filter: \"getenv('HOME') = text\"}", "no function getenv"),
        ("x: {map: {w: 1, z: w + text}}", "boxes.x.map.z: Binder Error: No function matches"),
        ("x: {map: {Time: time}}", "boxes.x.map.Time: The column 'Time' cannot be set"),
        ("x: {map: {w: sum(v)}}", "sum is an aggregate"),
        ("x: {flat_map: {w: v}}", "boxes.x.flat_map.w: It gives DOUBLE"),
        ("x: {lookup: none, by: k}", "boxes.x: There is no table 'none'"),
        ("x: {python: nothing}", "This site has absent, counter, edition, gate"),
        ("x: {python: absent}", "boxes.x: The operator cannot be made: AttributeError"),
        ("x: {python: score, params: {facter: 1}}", "unexpected keyword argument 'facter'"),
        ("m: {map: {k: v}}, x: {union: [a, m]}", "boxes.x: 'k' is VARCHAR on one side"),
        ("m: {map: {k: v}}, x: {join: [a, m], by: k, within: 1}", "boxes.x: 'k' is VARCHAR"),
        ("x: {aggregate: {s: v}, window: 1s}", 'boxes.x.aggregate.s: Binder Error: column "v"'),
        ("x: {aggregate: {s: sum(v)}, by: kk, rows: 1}", "boxes.x.by: There is no column 'kk'"),
        ("x: {aggregate: {s: median(v)}, rows: 2, latch: true}", "keeps no old rows"),
        ("x: {aggregate: {s: sum(v)}}", "give either `window`"),
        ("x: {filter: true, map: {w: 1}}", "exactly one of source, filter"),
        ("x: {map: {w: round(v, 1)}}", "quote one that has a comma"),
        ("x: {map: {w: 'union_value(a := 1)'}}", "A pipeline cannot carry a value"),
        ("x: {sort: v, limit: 1}", "no member 'limit', only from, sort, descending, slack"),
        ("on: {filter: true}", "quote the name"),
        ("x: {source: a, columns: {_nanos: varchar}}", "reserved"),
        ("x: {filter: true, from: b}", "boxes.x: no box is named 'b'"),
        ("x: {union: [a, y]}, y: {filter: true}", "is a cycle"),
    ],
)
def test_a_fault_is_named_with_its_place(boxes, message):
    with pytest.raises((BadInput, ValidationError)) as raised:
        engine(boxes)
    assert message in str(raised.value)
    assert "__narrows" not in str(raised.value)


def test_any_name_is_only_a_name():
    odd = table(
        [1, 12], **{"a\"; b'": [1, 2], "Größe {0}": ["x", "x"], "rows": [1, 1], "r": [1, 1]}
    )
    boxes = """m: {map: {'n"': '"a""; b''" + rows + r'}},
        x: {aggregate: {'s {f}': 'sum("n\"\"")', c: 'max("Größe {0}" || ''{1}'')'},
        by: 'größe {0}', window: 10s}"""
    with engine(boxes, odd) as run:
        assert brief(run.step(a=odd), "Größe {0}", "s {f}", "c") == [(0, "x", 3, "x{1}")]
