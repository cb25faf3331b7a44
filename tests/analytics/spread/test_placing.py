"""Where boxes are placed, and what is refused."""

import json
from datetime import UTC, datetime

import pytest

from tests.analytics.live import rows_of, status
from tests.analytics.spread.counting import WINDOW, counts
from tests.analytics.spread.sites import (
    PERMITS,
    Readings,
    cut,
    deploy,
    journals,
    letters,
    mend,
    placement,
    refusal,
    until,
    where,
)
from tests.support.live import degraded, eventually, metric, put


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
