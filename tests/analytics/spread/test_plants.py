"""Pipelines over a cloud and three plants."""

import json
import time
from datetime import UTC, datetime

import pytest
import yaml

from tests.analytics.live import rows_of, status
from tests.analytics.spread.sites import (
    PERMITS,
    Readings,
    below,
    cut,
    delete,
    deploy,
    journals,
    letters,
    mend,
    placement,
    refusal,
    until,
    where,
)
from tests.support.hooks import Hook
from tests.support.live import degraded, eventually, metric, put

COUNTS = """
boxes:
  readings: {source: STREAM, at: [a, b], idle: 1s, columns: {pump: varchar, v: bigint}}
  kept: {filter: v >= 20}
  summed: {aggregate: {n: count(*), total: sum(v)}, by: [_site, pump], window: 10s}
  whole: {aggregate: {n: sum(n), top: max(total)}, window: 10s}
outputs:
  each: {from: summed, stream: STREAM_each}
  all: {stream: STREAM_all}
"""
WINDOW = "epoch_us(time) // 10000000"
EACH = f"""
SELECT {WINDOW} AS w, _site, pump, count(*) AS n, sum(v) AS total
FROM readings WHERE v >= 20 GROUP BY ALL
"""


def counts(stream, **changes):
    spec = yaml.safe_load(COUNTS.replace("STREAM", stream))
    for box, members in changes.items():
        spec["boxes"][box] |= members
    return yaml.safe_dump(spec, sort_keys=False)


def agree(cloud, readings, name, each=EACH):
    """The outputs are logs of changes, so a row that came twice would count twice."""
    readings.agree(
        cloud,
        f"SELECT {WINDOW}, _origin, pump, sum(n * _change), sum(total * _change) "
        f"FROM {readings.stream}_each GROUP BY ALL",
        each,
        name,
    )
    readings.agree(
        cloud,
        f"SELECT {WINDOW}, sum(n * _change), sum(top * _change) FROM {readings.stream}_all "
        "GROUP BY ALL",
        f"SELECT w, sum(n), max(total) FROM ({each}) GROUP BY ALL",
        name,
    )


@pytest.fixture(scope="module")
def sites(shared_fleet, with_operators):
    cloud = shared_fleet.start("cloud", placement_interval_s=2)
    plants = [below(shared_fleet, cloud, name, pools=pools) for name, pools in _POOLS.items()]
    shared_fleet.wait()
    return cloud, *plants


_POOLS = {"a": "edge", "b": "edge,gpu", "c": "gpu"}


@pytest.fixture
def name(sites, request):
    """Of a pipeline and its stream. It is deleted at every site."""
    name = request.node.name.removeprefix("test_").partition("[")[0][:40] + str(len(_USED))
    _USED.append(name)
    yield name
    cloud, *plants = sites
    for plant in plants:
        mend(cloud, plant)
    cloud.http.delete(f"{cloud.url}/v1/pipelines/{name}")
    for site in sites:
        eventually(lambda site=site: not journals(site))


_USED = []


def test_rows_are_stored_and_forwarded_through_an_outage_and_kills(sites, name):
    cloud, a, b, _ = sites
    readings = Readings(name)
    deploy(cloud, name, counts(name) + "history: 15s")
    assert where(cloud, name) == {
        **{f"{box}@{site}": site for box in ("readings", "kept", "summed") for site in "ab"},
        "whole": "cloud",
    }
    readings.write([a, b], 15)
    eventually(lambda: rows_of(cloud, f"FROM {name}_all"))

    cut(cloud, a)
    for _ in range(6):
        readings.write([a, b], 10)
    newest = f"SELECT max({WINDOW}) >= {readings.at // 10 - 2} FROM {name}_all"
    eventually(lambda: rows_of(cloud, newest) == [[True]])
    until(lambda: status(cloud, name)["arrows"]["a"]["state"], "away")
    until(lambda: placement(cloud, name)["lost"], ["a"])
    for site in (a, cloud):
        site.kill()
        site.restart()
    readings.write([a, b], 9.5)
    mend(cloud, a)
    readings.write([b], 3, ago=12)
    readings.write([a, b], 5.5)
    agree(cloud, readings, name)
    assert not letters(cloud, name)
    assert metric(cloud, 'narrows_link_bytes_total{direction="up",purpose="pipeline"')


def test_state_moves_with_a_box_and_a_site_that_was_away_follows(sites, name):
    cloud, a, b, _ = sites
    readings = Readings(name)
    deploy(cloud, name, counts(name))
    readings.write([a, b], 12)
    eventually(lambda: rows_of(cloud, f"FROM {name}_all"))

    cut(cloud, b)
    readings.write([a, b], 2)
    deploy(cloud, name, counts(name, summed={"at": "cloud"}), state=None)
    until(lambda: placement(cloud, name)["sites"].get("a", {}).get("state"), "applied")
    assert placement(cloud, name)["state"] == "pending"
    readings.write([a, b], 8)
    mend(cloud, b)
    until(lambda: placement(cloud, name)["state"], "applied")
    readings.write([a, b], 2)
    until(lambda: _tasks(cloud, name) >= {"summed@a", "summed@b"}, True)

    readings.write([a, b], 2)
    deploy(cloud, name, counts(name, summed={"pool": "edge"}))
    readings.write([a, b], 2)
    readings.write([a], 4, ago=25)
    readings.write([a, b], 2)
    agree(cloud, readings, name)
    assert where(cloud, name)["summed@b"] == "b"
    assert not any(letters(site, name) for site in sites)


def _tasks(site, name):
    return {task["task"] for task in status(site, name).get("tasks", ())}


def test_rows_on_their_way_outlive_the_renaming_of_their_box(sites, name):
    cloud, a, b, _ = sites
    readings, spec = Readings(name), counts(name, summed={"at": "cloud"})
    deploy(cloud, name, spec)
    cut(cloud, a)
    readings.write([a, b], 12)
    deploy(cloud, name, spec.replace("kept", "renamed"), state=None)
    until(lambda: placement(cloud, name)["sites"].get("b", {}).get("state"), "applied")
    readings.write([a, b], 4)
    mend(cloud, a)
    until(lambda: placement(cloud, name)["state"], "applied")
    readings.write([a, b], 4)
    agree(cloud, readings, name)


def test_a_site_whose_boxes_are_the_same_does_not_stop(sites, name):
    cloud, a, _, _ = sites
    deploy(cloud, name, counts(name))
    before = _runs(a), _runs(cloud)
    deploy(cloud, name, counts(name, whole={"window": "20s"}))
    assert _runs(a) == before[0] != []
    assert _runs(cloud) != before[1]


def _runs(site):
    lines = site.http.get(f"{site.url}/metrics").text.splitlines()
    return [line.split()[0] for line in lines if line.startswith("narrows_pipeline_age_seconds{")]


def test_a_lost_site_has_its_boxes_run_by_the_next_with_their_state(sites, name):
    cloud, a, b, c = sites
    with Hook() as hook:
        spec = f"""
        boxes:
          readings: {{source: {name}, at: a, idle: 1s, columns: {{pump: varchar, v: bigint}}}}
          scored: {{python: score, pool: gpu, on_failure: {{notify: "{hook.url}"}}}}
          summed: {{aggregate: {{total: sum(score)}}, by: pump, window: 10s, pool: gpu}}
        outputs:
          out: {{stream: {name}_out}}
        """
        readings = Readings(name)
        deploy(cloud, name, spec)
        assert where(cloud, name) == {"readings@a": "a", "scored@a": "b", "summed": "b"}
        readings.write([a], 14, rows=400)
        eventually(lambda: rows_of(cloud, f"FROM {name}_out"))
        b.kill()
        readings.write([a], 5, rows=400)
        until(lambda: where(cloud, name)["summed"], "c")
        readings.write([a], 11, rows=400)
        readings.agree(
            cloud,
            f"SELECT {WINDOW}, pump, sum(total * _change) FROM {name}_out GROUP BY ALL",
            f"SELECT {WINDOW}, pump, sum(2 * v) FROM readings WHERE v != 13 GROUP BY ALL",
            name,
        )
        unlucky = readings.batch("SELECT count(*) FROM readings WHERE v = 13")[0][0]
        assert letters(cloud, name) == [["boxes.scored@a", "ValueError: unlucky", 1]] * unlucky
        told = hook.wait(1)[0].json
        assert (told["pipeline"], told["lost"], told["boxes"]) == (name, "b", ["scored"])
    assert metric(c, 'narrows_link_bytes_total{direction="down",purpose="pipeline"')
    b.restart()


def test_a_box_that_may_not_move_waits_while_its_fallback_runs(sites, name):
    cloud, _, _, c = sites
    source = f"{{source: {name}, start: earliest, columns: {{v: bigint}}}}"
    spec = f"""
    boxes:
      readings: {source}
      doubled: {{map: {{w: 2 * v}}, at: [c, b], on_failure: fallback}}
    outputs:
      out: {{stream: {name}_out}}
    fallback:
      boxes: {{readings: {source}}}
      outputs: {{out: {{stream: {name}_rough}}}}
    """
    readings = Readings(name)
    deploy(cloud, name, spec.replace("[c, b]", "c"))
    deploy(cloud, name, spec)
    cut(cloud, c)
    readings.write([cloud])
    readings.agree(cloud, f"SELECT v FROM {name}_rough", "SELECT v FROM readings")
    assert where(cloud, name)["doubled"] == "c"
    assert rows_of(cloud, f"FROM {name}_out") is None
    eventually(lambda: "boxes.doubled: At c" in degraded(cloud).get("pipelines", ""))

    mend(cloud, c)
    readings.agree(cloud, f"SELECT w FROM {name}_out", "SELECT 2 * v FROM readings")
    until(
        lambda: [
            p["name"] for p in cloud.http.get(f"{cloud.url}/v1/pipelines").json()["pipelines"]
        ],
        [name],
    )


def test_an_update_that_fails_at_one_site_is_rolled_back_at_all(sites, name):
    cloud, a, b, _ = sites
    readings = Readings(name)
    deploy(cloud, name, counts(name))
    readings.write([a, b], 13)
    spec = yaml.safe_load(counts(name))
    failing = {"python": "unready", "params": {"site": "b"}, "parallel": 2, "from": "readings"}
    spec["boxes"] |= {
        "kept": {"filter": "ready AND v >= 20", "from": "model"},
        "model": failing | {"pool": "edge"},
    }
    spec["outputs"]["all"]["from"] = "whole"
    deploy(cloud, name, yaml.safe_dump(spec, sort_keys=False), state="rolled back")
    found = status(cloud, name)
    assert found["state"] == "failed"
    assert "At b: boxes.model@b: The operator cannot be made" in found["error"]
    assert "model@a" not in where(cloud, name)
    assert "model@a" not in a.http.get(f"{a.url}/v1/resources/pipeline-share").text
    assert "may lack" not in found["error"]
    readings.write([a, b], 7)
    agree(cloud, readings, name)

    spec["boxes"]["whole"]["window"] = "20s"
    deploy(cloud, name, yaml.safe_dump(spec, sort_keys=False), state="rolled back")
    assert "The open windows of whole may lack" in status(cloud, name)["error"]


def test_measured_selectivity_moves_a_box_to_where_it_saves_bytes(sites, name):
    cloud, a, _, _ = sites
    spec = f"""
    boxes:
      readings: {{source: {name}, at: a, columns: {{v: bigint}}}}
      rare: {{flat_map: {{part: "CASE WHEN v < 3 THEN [v] ELSE [] END"}}}}
    outputs:
      out: {{stream: {name}_out, columns: part}}
    """
    readings = Readings(name)
    deploy(cloud, name, spec)
    assert where(cloud, name)["rare@a"] == "cloud"

    def has_moved():
        readings.write([a], rows=500)
        return where(cloud, name)["rare@a"] == "a"

    eventually(has_moved)
    readings.write([a], rows=500)
    readings.agree(cloud, f"SELECT part FROM {name}_out", "SELECT v FROM readings WHERE v < 3")
    found = placement(cloud, name)
    assert found["measured"]
    assert "At cloud it would put" in found["boxes"][1]["why"]


def test_micro_batches_wait_for_their_rows(sites, name):
    cloud, a, _, _ = sites
    spec = f"""
    boxes:
      readings:
        source: {name}
        at: a
        columns: {{v: bigint}}
        transfer: {{rows: 100, every: 1h}}
    outputs:
      out: {{stream: {name}_out}}
    """
    readings = Readings(name)
    deploy(cloud, name, spec)
    until(lambda: status(cloud, name)["arrows"]["a"]["state"], "live")
    for total in (40, 80):
        readings.write([a])
        until(
            lambda: metric(
                a, f'narrows_task_rows_in_total{{number="0",pipeline="{name}@cloud",task="outputs'
            ),
            total,
        )
    assert status(cloud, name)["arrows"]["a"]["rows"] == 0
    readings.write([a])
    readings.agree(cloud, f"SELECT v FROM {name}_out", "SELECT v FROM readings")


def test_a_column_that_widens_and_rows_that_are_overwritten_keep_their_values(sites, name):
    cloud, a, _, _ = sites
    spec = f"""
    boxes:
      readings: {{source: {name}, at: a, columns: {{v: bigint}}}}
      summed: {{aggregate: {{total: sum(v)}}, window: 1h, timeout: 0s, at: cloud}}
    outputs:
      out: {{stream: {name}_out, tags: []}}
    """
    deploy(cloud, name, spec)
    for line, total in ("v=1i 1", 1), ("v=2i 2", 3), ("v=0.5 1", 2.5):
        a.http.post(f"{a.url}/write?precision=s", content=f"{name} {line}").raise_for_status()
        until(lambda: rows_of(cloud, f"SELECT total FROM {name}_out"), [[total]])


def test_a_privacy_rule_binds_the_placement_and_the_arrow(sites, name):
    cloud, a, b, _ = sites
    readings = Readings(name)
    raw = counts(name, summed={"at": "cloud"})
    deploy(cloud, name, raw)
    put(a, "privacy", "pumps", stream=name, granularity="10s", by=["pump"])
    try:
        eventually(lambda: "may not leave" in (status(cloud, name)["arrows"]["a"]["fault"] or ""))
        readings.write([a, b], 15)
        assert f"Stream '{name}' leaves 'a' only as aggregates" in refusal(cloud, raw, name)
        assert "boxes.whole: It must run at cloud" in refusal(cloud, counts(name), name)
        assert status(cloud, name)["arrows"]["a"]["rows"] == 0

        deploy(
            cloud,
            name,
            counts(name, summed={"from": "readings", "pool": "edge"}).replace("summed", "coarse"),
        )
        assert "only as aggregates" in next(
            one["why"] for one in placement(cloud, name)["boxes"] if one["box"] == "coarse"
        )
        readings.write([a], 5)
        readings.agree(
            cloud,
            f"SELECT {WINDOW}, pump, sum(n * _change) FROM {name}_each "
            "WHERE _origin = 'a' GROUP BY ALL",
            f"SELECT {WINDOW}, pump, count(*) FROM readings WHERE _site = 'a' GROUP BY ALL",
        )
    finally:
        a.http.delete(f"{a.url}/v1/resources/privacy/pumps").raise_for_status()


def test_a_pipeline_keeps_its_state_as_it_spreads_and_gathers_again(sites, name):
    cloud = sites[0]
    spec = f"""
    boxes:
      readings: {{source: {name}, idle: 1s, columns: {{v: bigint}}}}
      summed: {{aggregate: {{total: sum(v)}}, window: 10s, WHERE}}
    outputs:
      out: {{stream: {name}_out}}
    """
    readings = Readings(name)
    for members in ("", "at: c", ""):
        deploy(cloud, name, spec.replace("WHERE", members), "applied" if members else None)
        until(lambda: status(cloud, name)["state"], "applied")
        readings.write([cloud], 3)
    readings.agree(
        cloud, f"SELECT sum(total * _change) FROM {name}_out", "SELECT sum(v) FROM readings"
    )


def test_it_starts_as_it_is_accepted_and_afresh_when_it_is_made_anew(sites, name):
    cloud, a, b, _ = sites
    source = {"source": name, "at": ["a", "b"], "columns": {"v": "bigint"}}
    spec = {"boxes": {"readings": source}, "outputs": {"out": {"stream": f"{name}_first"}}}
    earlier, readings = Readings(name), Readings(name, seed=1)
    earlier.write([a, b])
    cut(cloud, b)
    deploy(cloud, name, json.dumps(spec), state=None)
    readings.at = time.time()
    readings.write([a, b])
    mend(cloud, b)
    readings.agree(cloud, f"SELECT _origin, v FROM {name}_first", "SELECT _site, v FROM readings")

    cut(cloud, b)
    readings.write([b])
    cloud.http.delete(f"{cloud.url}/v1/pipelines/{name}").raise_for_status()
    source["start"], spec["outputs"]["out"]["stream"] = "earliest", f"{name}_second"
    deploy(cloud, name, json.dumps(spec), state=None)
    mend(cloud, b)
    counted = f"SELECT _origin, count(*) FROM {name}_second GROUP BY ALL ORDER BY ALL"
    until(lambda: rows_of(cloud, counted), [["a", 80], ["b", 120]])


def test_a_replicable_box_has_workers_at_a_plant_and_behind_an_arrow(sites, name):
    cloud, a, _, _ = sites
    model = {"python": "pause", "params": {"ms": 0}, "replicable": True}
    boxes = {"readings": {"source": name, "at": "a", "columns": {"v": "bigint"}}}
    boxes |= {"near": model | {"at": "a"}, "far": model | {"at": "cloud"}}
    boxes["near"]["params"] = {"ms": 0, "column": "first_at"}
    deploy(cloud, name, json.dumps({"boxes": boxes, "outputs": {"out": {"stream": f"{name}_out"}}}))
    (readings := Readings(name)).write([a], rows=300)
    ours = f"SELECT v FROM {name}_out WHERE first_at <= paused_at"
    readings.agree(cloud, ours, "SELECT v FROM readings")
    assert metric(a, 'narrows_worker_rows_total{box="near@a"') == 300
    assert metric(cloud, 'narrows_worker_rows_total{box="far@a"') == 300


def test_an_origin_from_further_down_is_kept(sites, name):
    cloud, a, _, _ = sites
    readings = Readings(name)
    readings.write([a], rows=3, _origin=["line-1", "line-2", None])
    spec = {"boxes": {"readings": {"source": name, "at": "a", "start": "earliest"}}}
    spec["outputs"] = {"out": {"stream": f"{name}_out", "tags": [], "columns": "v"}}
    deploy(cloud, name, json.dumps(spec))
    batch = "SELECT coalesce(_origin, 'a'), v FROM readings"
    readings.agree(cloud, f"SELECT _origin, v FROM {name}_out", batch)


def test_a_stuck_box_that_is_lent_holds_up_no_other_and_misses_its_time(sites, name, tmp_path):
    cloud = sites[0]
    boxes = {"readings": {"source": name, "columns": {"v": "bigint"}}}
    stuck = {"python": "gate", "params": {"path": str(tmp_path / "open")}, "response_time": "1s"}
    for suffix, box in ("_stuck", stuck), ("", {"filter": "v >= 0"}):
        outputs = {"out": {"stream": f"{name}{suffix}_out"}}
        deploy(
            cloud,
            name + suffix,
            json.dumps({"boxes": boxes | {"b": box | {"at": "c"}}, "outputs": outputs}),
        )
    try:
        (readings := Readings(name)).write([cloud])
        until(lambda: list(status(cloud, f"{name}_stuck")["missed"]), ["b"])
        readings.write([cloud])
        readings.agree(cloud, f"SELECT v FROM {name}_out", "SELECT v FROM readings")
        (tmp_path / "open").touch()
        readings.agree(cloud, f"SELECT v FROM {name}_stuck_out", "SELECT v FROM readings")
        until(lambda: status(cloud, f"{name}_stuck")["missed"], {})
    finally:
        delete(cloud, f"{name}_stuck")


def test_a_rule_holds_back_what_was_waiting_and_any_part_of_a_bucket(sites, name):
    cloud, a, _, _ = sites
    readings = Readings(name)
    readings.write([a], 25)
    start = datetime.fromtimestamp(readings.at - 22, UTC).isoformat()
    summed = {"aggregate": {"n": "count(*)"}, "by": "_site", "window": "1s", "at": "a"}
    source = {"source": name, "at": "a", "start": start, "idle": "1s"}
    spec = {"boxes": {"fine": source, "summed": summed | {"transfer": {"every": "1h"}}}}
    spec["outputs"] = {"out": {"stream": f"{name}_out"}}
    deploy(cloud, name, json.dumps(spec))
    until(lambda: status(cloud, name)["arrows"]["a"]["state"], "live")
    readings.write([a], 5)
    eventually(lambda: metric(a, "narrows_arrow_backlog_bytes") > 1000)
    cut(cloud, a)
    came = status(cloud, name)["arrows"]["a"]["rows"]
    put(a, "privacy", "pumps", stream=name, granularity="10s")
    try:
        mend(cloud, a)
        spec["boxes"] = {"coarse": source, "tens": summed | {"window": "10s"}}
        deploy(cloud, name, json.dumps(spec))
        readings.agree(
            cloud,
            f"SELECT {WINDOW}, sum(n * _change) FROM {name}_out "
            "WHERE window_end - time = INTERVAL 10 SECOND GROUP BY ALL",
            f"SELECT {WINDOW}, count(*) FROM readings "
            f"WHERE epoch(time) >= {readings.at - 20} GROUP BY ALL",
        )
        fine = f"SELECT count(*) FROM {name}_out WHERE window_end - time = INTERVAL 1 SECOND"
        assert rows_of(cloud, fine) == [[came]]
        eventually(lambda: [one for one in letters(a, name) if "privacy rule" in one[1]])
    finally:
        a.http.delete(f"{a.url}/v1/resources/privacy/pumps").raise_for_status()


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"readings": {"at": "nowhere"}}, "boxes.readings.at: No site 'nowhere' is below this one"),
        ({"readings": {"at": {"labels": {"kind": "mill"}}}}, "It selects no site"),
        (
            {"readings": {"pool": "gpu"}},
            "boxes.readings: It cannot read at a: it has no pool 'gpu'",
        ),
        ({"kept": {"pool": "fpga"}}, "boxes.kept: No site can run it."),
        ({"kept": {"filter": "w > 1"}}, "boxes.kept.filter: There is no column 'w'"),
        ({"readings": {"columns": {}}}, "None of its sites has the stream"),
        ({"kept": {"filter": None, "python": "none"}}, "No site has its operator"),
    ],
)
def test_what_cannot_be_met_is_refused_by_name(sites, changes, words):
    spec = counts("never", **changes).replace("    filter: null\n", "")
    assert words in refusal(sites[0], spec)


def test_a_site_without_the_permit_is_refused_by_name_and_holds_up_no_review(sites, name):
    cloud, _, _, c = sites
    spec = counts(name, readings={"at": "all"})
    deploy(cloud, name, spec)
    c.stop()
    c.restart(parent_may="resources")
    try:
        assert "At c: Site 'c' does not permit this. Only there can `react`" in refusal(cloud, spec)
        until(lambda: list(placement(cloud, name)["left_out"]), ["c"])
        until(lambda: placement(cloud, name)["state"], "applied")
        eventually(lambda: f"{name}: At c" in degraded(cloud).get("placement", ""))
        assert not journals(c)
    finally:
        c.stop()
        c.restart(parent_may=PERMITS)
    until(lambda: where(cloud, name).get("readings@c"), "c")
    eventually(lambda: "placement" not in degraded(cloud))
