"""Changing a pipeline that is spread over a cloud and three plants."""

import json
import time

import yaml

from tests.analytics.engine import table
from tests.analytics.live import rows_of, status
from tests.analytics.spread.counting import agree, counts
from tests.analytics.spread.sites import (
    Readings,
    cut,
    deploy,
    letters,
    mend,
    placement,
    until,
    where,
)
from tests.support.live import degraded, eventually, write_table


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


def test_a_box_that_stays_goes_on_while_those_beside_it_change_and_move(sites, name):
    cloud, a, *_ = sites
    boxes = {
        "readings": {"source": name, "at": "a", "columns": {"v": "bigint"}},
        "counted": {"python": "counter", "stateful": True, "at": "a"},
    }
    versions = [{"filter": "v > 0", "at": "a"}, {"filter": "v > 1", "at": "a"}]
    versions += [{"filter": "v > 1", "at": "cloud"}, {"filter": "v > 1", "at": "a"}]
    for number, kept in enumerate(versions, 1):
        outputs = {"out": {"stream": f"{name}_out"}}
        deploy(cloud, name, json.dumps({"boxes": boxes | {"kept": kept}, "outputs": outputs}))
        write_table(a, name, table([number], v=[number]))
        sql = f"SELECT seen FROM {name}_out WHERE v = {number}"
        assert eventually(lambda sql=sql: rows_of(cloud, sql)) == [[number]]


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
